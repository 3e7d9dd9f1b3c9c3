"""Tools and app metadata that a server lists only for some client capabilities."""

from sidelane_protocols.mcp.apps import APPS_CLIENT_CAPABILITIES
from sidelane_protocols.mcp.constants import CAPABILITIES_KEY
from tests.harness.mcp_calls import create_record, list_toolset_tools, register_mcp_server
from tests.harness.mcp_scripted import build_rpc_error
from tests.system.mcp.test_interaction import post_modern_request
from tests.system.turns.common import post_turn

APP_META = {"ui": {"resourceUri": "ui://chart/index"}}


def get_capabilities(request):
    return request.json()["params"]["_meta"][CAPABILITIES_KEY]


def list_conditional_tools(request):
    capabilities = get_capabilities(request)
    tools = [{"name": f"ask_{mode}"} for mode in capabilities.get("elicitation", ())]
    if "extensions" in capabilities:
        return {"tools": [*tools, {"name": "work", "_meta": APP_META}, {"name": "chart"}]}
    return {"tools": [*tools, {"name": "work"}]}


def test_each_client_gets_the_tools_of_its_capabilities(api, start_scripted_server):
    def list_names(capabilities):
        result = post_modern_request(api, "tools/list", capabilities=capabilities)["result"]
        return {tool["name"] for tool in result["tools"]}

    crm = start_scripted_server()
    crm.on["tools/list"] = list_conditional_tools
    register_mcp_server(api, crm.url)
    members = [{"name": "mcp__crm__*", "as": "*"}]
    create_record(api, "toolsets", name="all", tools=members, servers=["crm"])

    tools = list_toolset_tools(api)
    assert (tools.keys(), tools["work"]["_meta"]) == ({"work"}, APP_META)
    assert list_names({"elicitation": {}}) == {"work", "ask_form"}
    assert list_names({"elicitation": {"url": {}}}) == {"work", "ask_url"}
    assert list_names(APPS_CLIENT_CAPABILITIES) == {"work", "chart"}


def test_model_is_not_offered_a_conditional_tool(api, start_scripted_server, start_model):
    crm, model = start_scripted_server(), start_model("Done.")
    crm.on["tools/list"] = list_conditional_tools
    assert len(register_mcp_server(api, crm.url)["tools"]) == 4
    create_record(api, "toolsets", name="all", tools=["*"])
    post_turn(api, model, {"type": "toolset", "name": "all"})
    assert model.get_tool_names() == ["mcp__crm__work"]


def test_server_that_rejects_capabilities_keeps_its_plain_list(api, start_scripted_server):
    crm = start_scripted_server()
    crm.on["tools/list"] = lambda request: (
        build_rpc_error(request, -32603, "No.")
        if get_capabilities(request)
        else {"tools": crm.tools}
    )
    record = register_mcp_server(api, crm.url)
    assert (record["status"], len(record["tools"])) == ("ready", 1)


def test_unauthorized_background_read_names_discovery_auth(api, start_scripted_server):
    crm = start_scripted_server()
    crm.on["tools/list"] = lambda request: build_rpc_error(request, -32000, "No.", 401)
    assert "discovery_auth" in register_mcp_server(api, crm.url)["last_error"]
