"""The Dockerfile, built and run with buildah on the base image in TEST_PYTHON_IMAGE."""

import contextlib
import os
import secrets
import shutil
import subprocess

import httpx
import psutil
import pytest

from sidelane_cli.local.nats import build_user_url
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready
from sidelane_cli.local.services import generate_admin_key, generate_encryption_key, is_responding
from tests.harness.api import TOKEN, VALUES, assert_created, build_orders_connector, call_tool_ok
from tests.harness.deploy_tools import DEPLOY, assert_command_succeeded
from tests.harness.servers import start_local_servers

BASE_IMAGE = os.environ.get("TEST_PYTHON_IMAGE")
IMAGE_UID = 10001
# Needs no container runtime, and shares the host's network.
ISOLATION = "--isolation=chroot"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(
        not (BASE_IMAGE and shutil.which("buildah")), reason="Needs buildah and TEST_PYTHON_IMAGE."
    ),
]


def run_buildah(*arguments):
    process = subprocess.run(["buildah", *arguments], capture_output=True, text=True)
    return assert_command_succeeded(process).strip()


@contextlib.contextmanager
def build_container(target):
    image = f"localhost/test-{target}-{secrets.token_hex(4)}"
    options = f"--build-arg=PYTHON_IMAGE={BASE_IMAGE}", f"--target={target}", f"--tag={image}"
    run_buildah("build", ISOLATION, *options, "--file", DEPLOY / "Dockerfile", DEPLOY.parent)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(run_buildah, "rmi", image)
        container = run_buildah("from", image)
        cleanup.callback(run_buildah, "rm", container)
        yield container


@pytest.fixture(scope="module")
def container():
    with build_container("sidelane") as name:
        yield name


@contextlib.contextmanager
def run_service(group, container, service, env, directory):
    options = [f"--env={name}={value}" for name, value in env.items()]
    command = ["buildah", "run", ISOLATION, *options, container, "sidelane", "serve", service]
    child = ChildProcess(group, service, command, os.environ, directory / f"{service}.log")
    child.start()
    try:
        yield child
    finally:
        # buildah starts the service in another process group.
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(child.process.pid).children(recursive=True)[::-1]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        child.kill()


def get_service_uid(child):
    descendants = psutil.Process(child.process.pid).children(recursive=True)
    return next(process for process in descendants if "serve" in process.cmdline()).uids().real


def test_services_serve_a_call_as_the_non_root_user(container, upstream, tmp_path, wait_until):
    port, key = find_free_port(), generate_admin_key()
    url = f"http://{LOOPBACK}:{port}"
    env_by_service = {
        "gateway": {"SIDELANE_PORT": port, "SIDELANE_ADMIN_KEY": key},
        "dispatch": {"SIDELANE_EGRESS_ALLOW": LOOPBACK},
        "vault": {"SIDELANE_ENCRYPTION_KEYS": generate_encryption_key()},
        "audit": {},
    }
    with contextlib.ExitStack() as cleanup:
        servers = cleanup.enter_context(start_local_servers(tmp_path))
        group, children = cleanup.enter_context(ProcessGroup()), []
        for service, env in env_by_service.items():
            env["SIDELANE_NATS_URL"] = build_user_url(servers.nats_url, service)
            env["SIDELANE_MONGO_URL"] = servers.mongo_url
            children.append(
                cleanup.enter_context(run_service(group, container, service, env, tmp_path))
            )
        wait_until_ready("The gateway", lambda: is_responding(f"{url}/readyz"), children)
        headers = {"Authorization": f"Bearer {key}"}
        api = cleanup.enter_context(
            httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
        )

        assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
        assert not call_tool_ok(api, "api__orders", variables=VALUES)["is_error"]
        assert upstream.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"
        wait_until(lambda: api.get("/usage").json()["totals"]["calls"] == 1)
        assert "<html" in api.get("/console", follow_redirects=True).text
        assert {get_service_uid(child) for child in children} == {IMAGE_UID}


def test_operator_starts_and_asks_for_its_settings(container):
    command = ["buildah", "run", ISOLATION, container, "sidelane", "serve", "operator"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "SIDELANE_" in process.stderr and "Traceback" not in process.stderr, process.stderr
    run_buildah("run", ISOLATION, container, "python", "-c", "import kopf")


def test_forms_image_runs_ansible_and_ssh():
    script = "id -u && ssh -V && ansible localhost --module-name ping"
    with build_container("forms") as container:
        output = run_buildah("run", ISOLATION, container, "sh", "-c", script)
    assert output.startswith(str(IMAGE_UID)) and "pong" in output
