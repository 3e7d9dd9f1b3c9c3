"""A FastMCP server with `JWTVerifier`: each customer gets the same directly and via a toolset."""

import time
from dataclasses import dataclass
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from tests.harness.local import SidelaneUpProcess
from tests.harness.mcp_calls import TOKEN_HEADER, call_toolset_tool, register_mcp_server
from tests.harness.packages import install_from_pypi
from tests.interop.servers.comparison import (
    CLIENT_MODES,
    assert_results_equal,
    collect_progress,
    collect_results,
    create_server_toolset,
    open_http_client,
)
from tests.interop.servers.processes import start_server_process

pytestmark = pytest.mark.timeout(900)

ISSUER, AUDIENCE = "https://issuer.example", "billing"
SCRIPT = Path(__file__).parent / "servers/fastmcp_server.py"
REQUESTS = [
    ("list_tools",),
    ("call_tool", "get_invoice", {"number": 7}),
    ("call_tool", "get_invoice", {"number": 0}),
    ("list_resources",),
    ("list_resource_templates",),
    ("read_resource", "billing://account"),
    ("read_resource", "billing://contract"),
    ("read_resource", "billing://invoices/7"),
    ("list_prompts",),
    ("get_prompt", "write_reminder", {"tone": "polite"}),
]


@dataclass
class Deployment:
    sidelane: SidelaneUpProcess
    server_url: str
    toolset_url: str
    private_key: rsa.RSAPrivateKey


def sign_token(private_key, subject, scope="", lifetime_seconds=3600):
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": subject, "scope": scope}
    claims["exp"] = int(time.time()) + lifetime_seconds
    return jwt.encode(claims, jwt.Key.load(private_key, "RS256"), "RS256")


@pytest.fixture(scope="module")
def deployment(start_module_up, tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("fastmcp"), find_free_port()
    private_key, key_path = rsa.generate_private_key(65537, 2048), directory / "public.pem"
    key_path.write_bytes(
        private_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    python = install_from_pypi("fastmcp", "4.2.12") / "python"
    command = [python, SCRIPT, str(port), ISSUER, AUDIENCE, key_path]
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
    with start_server_process(command, port, env, directory / "fastmcp.log") as origin:
        sidelane = start_module_up(env={"SIDELANE_EGRESS_ALLOW": f"{LOOPBACK}/32"})
        discovery_auth = {"type": "bearer", "token": sign_token(private_key, "discovery")}
        record = register_mcp_server(
            sidelane.api, f"{origin}/mcp", "billing", discovery_auth=discovery_auth, **TOKEN_HEADER
        )
        assert record["status"] == "ready", record
        toolset_url = create_server_toolset(sidelane, "billing")
        yield Deployment(sidelane, f"{origin}/mcp", toolset_url, private_key)


@pytest.mark.parametrize("mode", CLIENT_MODES)
async def test_two_customers_get_their_own_results_on_one_client(deployment, mode):
    customers = [("alice", "premium", 1), ("bob", "", 2), ("alice", "premium", 1)]
    toolset_url, key = deployment.toolset_url, deployment.sidelane.key
    async with open_http_client(toolset_url, key, mode=mode) as proxied:
        for customer, scope, error_count in customers:
            token = sign_token(deployment.private_key, customer, scope)
            async with open_http_client(deployment.server_url, token, mode=mode) as direct:
                expected = await collect_results(direct, REQUESTS)
                assert proxied.instructions == direct.instructions == "Amounts are in cents."
            assert f"Invoice 7 of {customer}" in str(expected)
            actual = await collect_results(proxied, REQUESTS, {"customer_token": token})
            assert_results_equal(actual, expected, error_count)


@pytest.mark.parametrize("mode", CLIENT_MODES)
async def test_progress_equals_direct_progress(deployment, mode):
    token = sign_token(deployment.private_key, "alice")
    async with open_http_client(deployment.server_url, token, mode=mode) as direct:
        expected = await collect_progress(direct, "export_invoices", {})
    assert len(expected[0]) == 2
    toolset_url, key = deployment.toolset_url, deployment.sidelane.key
    async with open_http_client(toolset_url, key, mode=mode) as proxied:
        variables = {"customer_token": token}
        assert await collect_progress(proxied, "export_invoices", {}, variables) == expected


def test_expired_token_fails_and_does_not_fall_back_to_discovery_auth(deployment):
    token = sign_token(deployment.private_key, "alice", lifetime_seconds=-3600)
    arguments, variables = {"number": 7}, {"customer_token": token}
    api = deployment.sidelane.api
    response = call_toolset_tool(api, "get_invoice", arguments, variables, toolset="billing")
    assert response["result"]["isError"]
    assert "401" in response["result"]["content"][0]["text"]
    assert token not in str(response)


def test_tool_list_requires_discovery_auth(deployment):
    api = deployment.sidelane.api
    record = register_mcp_server(api, deployment.server_url, "anonymous", **TOKEN_HEADER)
    assert record["status"] == "error"
    assert "HTTP 401" in record["last_error"]
