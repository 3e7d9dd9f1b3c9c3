import pytest
from mcp_types import _v2026_07_28 as stateless

from tests.harness.mcp_calls import create_record
from tests.harness.mcp_sdk import LEGACY, MODERN


@pytest.mark.parametrize("body", [b"{", b"7"])
def test_unknown_id_is_omitted_only_in_the_stateless_revision(api, body):
    def post_body(revision):
        headers = {"mcp-protocol-version": revision}
        return api.post("/toolsets/all/mcp", content=body, headers=headers).json()

    create_record(api, "toolsets", name="all", tools=["*"])
    assert post_body(LEGACY)["id"] is None
    response = post_body(MODERN)
    stateless.JSONRPCErrorResponse.model_validate(response)
    assert "id" not in response
