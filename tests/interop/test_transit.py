"""The vault wraps its data keys with the transit engine of a real Vault server."""

import asyncio
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import SecretStr

from sidelane_core.errors import ServiceError
from sidelane_vault.settings import VaultSettings
from sidelane_vault.transit import TransitKeyWrapper
from tests.harness import wait_until
from tests.harness.api import assert_rejected, call_tool_ok, create_connector
from tests.harness.key_service import start_key_service
from tests.harness.runs import submit_run, wait_for_run

BEARER = {"type": "bearer", "token": "fake-key-0001"}
DATA_KEY = bytes(range(32))


@pytest.fixture
def key_service(tmp_path):
    with start_key_service(tmp_path) as service:
        yield service


@contextlib.contextmanager
def generate_load(stack, upstream):
    """Yield a function that waits for more rounds. Each needs the vault, and none is retried."""
    is_stopped, completed_rounds = threading.Event(), []

    def send_requests():
        for number in itertools.count():
            if is_stopped.wait(0.1):
                return
            # A new organisation needs a new data key.
            api = stack.create_organization_client()
            create_connector(api, upstream.url, auth=BEARER)
            assert not call_tool_ok(api)["is_error"]
            assert wait_for_run(api, submit_run(api))["status"] == "completed"
            completed_rounds.append(number)

    def wait_for_rounds(count=2):
        expected_count = len(completed_rounds) + count
        wait_until(lambda: future.done() or len(completed_rounds) >= expected_count, timeout=60)
        assert not future.done(), future.exception()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(send_requests)
        try:
            yield wait_for_rounds
        finally:
            is_stopped.set()
        future.result()


def list_key_prefixes(stack):
    return {key[: len("vault:v1:")] for key in stack.db.keyring.find_one()["keys"]}


@pytest.mark.timing
def test_migration_rotation_restart_and_outage_fail_no_call(
    start_stack, key_service, upstream, leaks
):
    stack = start_stack(["gateway", "dispatch", "scheduler", "vault", "vault"])
    admin, token = stack.create_client(), key_service.create_token("encrypt", "decrypt")
    create_connector(admin, upstream.url, "unused", auth=BEARER)
    create_connector(admin, upstream.url)
    early_run = wait_for_run(admin, submit_run(admin))

    with generate_load(stack, upstream) as wait_for_rounds:

        def restart_replicas(env):
            for replica in "vault.1", "vault.2":
                stack.stop(replica)
                stack.start(replica, env)
                wait_for_rounds()

        restart_replicas({"SIDELANE_TRANSIT_URL": key_service.url, "SIDELANE_TRANSIT_TOKEN": token})
        assert admin.post("/vault/rotate").json()["unreadable"] == 0
        assert list_key_prefixes(stack) == {"vault:v1:"}
        wait_for_rounds()

        key_service.post("transit/keys/sidelane/rotate")
        assert admin.post("/vault/rotate").json()["unreadable"] == 0
        assert list_key_prefixes(stack) == {"vault:v2:"}
        key_service.post("transit/keys/sidelane/config", min_decryption_version=2)
        restart_replicas({"SIDELANE_ENCRYPTION_KEYS": None})

        with key_service.suspend_process():
            assert "SIDELANE_TRANSIT_URL" in assert_rejected(admin.post("/vault/rotate"), 503)[1]
            wait_for_rounds()

    assert not call_tool_ok(admin, "api__unused")["is_error"]
    stack.stop("gateway")
    stack.start("gateway")
    assert stack.create_client().get(f"/runs/{early_run['id']}").json() == early_run
    leaks.watch_value(token)
    leaks.assert_no_leaks(stack)


def test_new_deployment_starts_on_transit_and_can_leave_it(start_stack, key_service, upstream):
    stack = start_stack(["gateway", "dispatch"])
    local_key = stack.env["SIDELANE_ENCRYPTION_KEYS"]
    env = {
        "SIDELANE_ENCRYPTION_KEYS": None,
        "SIDELANE_TRANSIT_URL": key_service.url,
        "SIDELANE_TRANSIT_TOKEN": key_service.create_token("encrypt", "decrypt"),
    }
    stack.add_replica("vault", env)
    admin = stack.create_client()
    create_connector(admin, upstream.url, auth=BEARER)
    assert list_key_prefixes(stack) == {"vault:v1:"}

    stack.stop("vault")
    stack.start(
        "vault", {"SIDELANE_ENCRYPTION_KEYS": local_key, "SIDELANE_TRANSIT_DECRYPT_ONLY": "true"}
    )
    assert admin.post("/vault/rotate").json()["unreadable"] == 0
    stack.stop("vault")
    stack.start("vault", {"SIDELANE_TRANSIT_URL": None, "SIDELANE_TRANSIT_TOKEN": None})
    assert not call_tool_ok(admin)["is_error"]


def test_token_wrapper(key_service):
    def create_wrapper(*operations):
        token = SecretStr(key_service.create_token(*operations))
        return TransitKeyWrapper(VaultSettings(transit_url=key_service.url, transit_token=token))

    wrapper = create_wrapper("encrypt", "decrypt")
    wrapped = asyncio.run(wrapper.wrap_key(1, DATA_KEY))
    asyncio.run(wrapper.renew_token())
    assert asyncio.run(wrapper.unwrap_key(1, wrapped)) == DATA_KEY
    assert asyncio.run(wrapper.unwrap_key(2, wrapped)) is None
    assert asyncio.run(wrapper.unwrap_key(1, "vault:v9:" + wrapped[9:])) is None
    with pytest.raises(ServiceError, match="transit/decrypt/sidelane with status 403"):
        asyncio.run(create_wrapper("encrypt").wrap_key(1, DATA_KEY))


def test_kubernetes_login_is_repeated_with_the_current_token(key_service, upstream, tmp_path):
    """Vault is real. The API server's TokenReview endpoint is a mock."""
    account = {"namespace": "tools", "serviceaccount": {"name": "sidelane-vault", "uid": "1"}}
    username = "system:serviceaccount:tools:sidelane-vault"
    user = {"username": username, "uid": "1"}
    upstream.default = lambda _: {
        "status": {"authenticated": True, "user": user, "audiences": ["vault"]}
    }
    key_service.post("sys/auth/kubernetes", type="kubernetes")
    key_service.post(
        "auth/kubernetes/config", kubernetes_host=upstream.url, disable_local_ca_jwt=True
    )
    key_service.post(
        "auth/kubernetes/role/sidelane",
        bound_service_account_names=["sidelane-vault"],
        bound_service_account_namespaces=["tools"],
        audience="vault",
        token_policies=[key_service.create_policy("encrypt", "decrypt")],
    )
    signing_key = jwt.Key.load(rsa.generate_private_key(65537, 2048), "RS256")
    token_file = tmp_path / "token"
    claims = {"sub": username, "aud": ["vault"], "kubernetes.io": account}
    claims |= {"iat": (now := int(time.time())), "nbf": now, "exp": now + 600}
    tokens = [jwt.encode(claims | {"jti": name}, signing_key, "RS256") for name in "ab"]
    settings = VaultSettings(
        transit_url=key_service.url,
        transit_kubernetes_role="sidelane",
        transit_kubernetes_token_file=token_file,
    )
    wrapper = TransitKeyWrapper(settings)
    with pytest.raises(ServiceError, match="SIDELANE_TRANSIT_KUBERNETES_TOKEN_FILE"):
        asyncio.run(wrapper.wrap_key(1, DATA_KEY))

    token_file.write_text(tokens[0])
    wrapped = asyncio.run(wrapper.wrap_key(1, DATA_KEY))
    key_service.post("sys/leases/revoke-prefix/auth/kubernetes", sync=True)
    token_file.write_text(tokens[1])

    assert asyncio.run(wrapper.unwrap_key(1, wrapped)) == DATA_KEY
    assert [request.json()["spec"]["token"] for request in upstream.requests] == tokens
