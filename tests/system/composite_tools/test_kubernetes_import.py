"""Import of the OpenAPI documents of a real Kubernetes API server on loopback."""

import ssl

import httpx
import pytest

from tests.harness.api import assert_created, call_tool_ok
from tests.harness.kubernetes_api import start_api_server

pytestmark = [pytest.mark.deploy, pytest.mark.timing]

GROUPS = "api/v1", "apis/apps/v1"


@pytest.fixture
def kubernetes(tmp_path):
    with start_api_server(tmp_path) as server:
        yield server


def fetch_documents(server):
    ssl_context, headers = (
        ssl.create_default_context(cafile=server.ca),
        {"Accept": "application/json"},
    )
    headers["Authorization"] = f"Bearer {server.token}"
    with httpx.Client(
        base_url=server.url, verify=ssl_context, headers=headers, trust_env=False
    ) as client:
        return [client.get(f"/openapi/v3/{group}", timeout=60).json() for group in GROUPS]


def test_the_kubernetes_api_imports_and_can_be_called(kubernetes, start_stack):
    services = ["gateway", "vault", "dispatch"]
    api = start_stack(services, {"SIDELANE_EGRESS_CA_FILE": str(kubernetes.ca)}).create_client()
    options = {
        "base_url": kubernetes.url,
        "variables": {"namespace": "namespace"},
        "allow_nested": True,
        "security": {"BearerToken": "authorization"},
    }
    for document in fetch_documents(kubernetes):
        report = assert_created(
            api.post("/api_connectors/import", json={"document": document} | options)
        )
        assert report["skipped"] == [] and len(report["imported"]) > 70

    values = {"namespace": "default", "authorization": f"Bearer {kubernetes.token}"}
    for verb, arguments in [
        ("create", {"metadata": {"name": "menu"}, "data": {"soup": "leek"}}),
        ("patch", {"name": "menu", "body": {"data": {"bread": "rye"}}}),
        ("read", {"name": "menu"}),
    ]:
        result = call_tool_ok(api, f"api__{verb}CoreV1NamespacedConfigMap", arguments, values)
        assert not result["is_error"], result
    assert result["structured_content"]["data"] == {"soup": "leek", "bread": "rye"}
