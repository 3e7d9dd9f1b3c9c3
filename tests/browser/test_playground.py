import asyncio
import threading

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, fill_inputs, get_card
from tests.harness.api import build_object_schema, create_connector, create_key_client
from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES, ApprovalScenario
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.mcp_calls import TOKEN_HEADER, register_mcp_server
from tests.harness.mcp_scripted import (
    build_rpc_response,
    build_text_result,
    encode_sse_event,
    open_stream,
)

ITEM_LABEL = "Tool, resource or prompt"


def test_chat_flags_only_an_incomplete_response(page, api, start_model):
    model = start_model("Hello.", ScriptedResponse("The total is 1", is_truncated=True))
    create_record(api, "agents", name="a", model=model.name)
    navigate_to_route(sign_in(page, api), "#/playground/chat?agent=a")
    transcript = get_card(page, "The model saw")
    fill_inputs(page, {"Message": "Hi"})
    click_button(page, "Send")
    expect(transcript).to_contain_text("Hello.")
    expect(transcript).not_to_contain_text("incomplete")

    fill_inputs(page, {"Message": "What is the total?"})
    click_button(page, "Send")
    expect(transcript).to_contain_text("This response is incomplete (max_output_tokens).")
    save_screenshots(page, "playground-chat")
    assert_accessible(page)


def test_nullable_string_takes_plain_text(page, api, upstream):
    parameters = build_object_schema(
        city={"type": ["string", "null"]}, street={"anyOf": [{"type": "string"}, {"type": "null"}]}
    )
    request = {"method": "POST", "body": {"city": "{city}", "street": "{street}"}}
    fields = {"http_url": upstream.url, "parameters": parameters, "request": request}
    create_record(api, "api_connectors", name="find", **fields)
    create_connector(api, upstream.url)
    navigate_to_route(sign_in(page, api), "#/playground?tool=api__find")
    fill_inputs(page, {"city": "Paris", "street": "Rue 1"})
    click_button(page, "Call")
    expect(get_card(page, "Each tool got")).to_contain_text("api__find")
    assert upstream.requests[-1].json() == {"city": "Paris", "street": "Rue 1"}

    navigate_to_route(page, "#/playground?tool=api__t")
    expect(page.locator("main h2")).to_have_text(["Call variables, which your application sends"])


def test_held_call_runs_after_a_reviewer_approves(page, stack, api, upstream):
    scenario = ApprovalScenario(stack, api, upstream)
    requester = create_key_client(stack, api, scopes=["call", "approve"])
    navigate_to_route(sign_in(page, requester), f"#/playground?tool={TOOL}")
    fill_inputs(page, {"amount": "250", **VARIABLES})
    click_button(page, "Call")
    expect(page.get_by_text("This call awaits approval")).to_be_visible()
    save_screenshots(page, "playground-held")
    assert_accessible(page)
    [approval] = scenario.list_pending()
    scenario.approve(approval["id"])
    expect(page.get_by_text("This call was approved.")).to_be_visible()
    assert scenario.called_paths == []
    click_button(page, "Call")
    expect(get_card(page, "The model saw")).to_contain_text('"done": "refund"')
    assert scenario.called_paths == ["/refund"]


def test_caller_confirms_in_a_chat_and_in_a_toolset(page, stack, api, upstream, start_model):
    scenario = ApprovalScenario(stack, api, upstream, approver="caller")
    model = start_model(build_tool_call_response(TOOL, **ARGUMENTS), "Refunded.")
    create_record(api, "agents", name="a", model=model.name, tools=[TOOL])
    create_record(api, "toolsets", name="all", tools=[TOOL])
    navigate_to_route(sign_in(page, api), "#/playground/chat?agent=a")
    fill_inputs(page, {"Message": "Refund me.", **VARIABLES})
    click_button(page, "Send")
    expect(get_card(page, "The model saw")).to_contain_text(f"May {TOOL} run")
    assert scenario.called_paths == []
    click_button(page, "Approve")
    expect(get_card(page, "The model saw")).to_contain_text("Refunded.")
    assert scenario.called_paths == ["/refund"]

    navigate_to_route(page, "#/playground/toolset?toolset=all")
    dialog = page.get_by_role("dialog")
    for amount, answer, status in ("7", "Decline", "error"), ("8", "Accept", "ok"):
        fill_inputs(page, {"amount": amount, **VARIABLES})
        click_button(page, "Call")
        expect(dialog).to_contain_text(f'"amount": {amount}')
        click_button(dialog, answer)
        expect(get_card(page, "The model saw").locator(".badge")).to_have_text(status)
    assert [request.json()["amount"] for request in upstream.requests] == [250, 8]


def test_toolset_resources_prompts_progress_and_cancellation(page, api, start_scripted_server):
    server, may_finish = start_scripted_server(), threading.Event()

    async def report_progress(request):
        stream = await open_stream(request)
        token = request.json()["params"]["_meta"]["progressToken"]
        params = {"progressToken": token, "progress": 1, "total": 4, "message": "Indexing"}
        notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await stream.write(encode_sse_event(notification))
        await asyncio.to_thread(may_finish.wait, 60)
        result = build_rpc_response(request, build_text_result("Indexed."))
        await stream.write(encode_sse_event(result))
        return stream

    def read_resource(request):
        text = f"Read with {request.headers['Authorization']}"
        return {"contents": [{"uri": request.json()["params"]["uri"], "text": text}]}

    def get_prompt(request):
        text = f"Summarise {request.json()['params']['arguments']['topic']}."
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}

    template = {"uriTemplate": "note://{id}", "name": "notes"}
    server.on |= {
        "tools/call": report_progress,
        "resources/list": lambda _: {"resources": [{"uri": "note://1", "name": "note"}]},
        "resources/templates/list": lambda _: {"resourceTemplates": [template]},
        "resources/read": read_resource,
        "prompts/list": lambda _: {
            "prompts": [{"name": "summary", "arguments": [{"name": "topic"}]}]
        },
        "prompts/get": get_prompt,
    }
    register_mcp_server(api, server.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
    navigate_to_route(sign_in(page, api), "#/playground/toolset?toolset=all")
    expect(page.locator(".alert").first).to_contain_text("customer_token")
    fill_inputs(page, {"customer_token": "fake-token-for-docs-0001"})
    click_button(page, "List with these values")
    expect(page.locator(".alert")).to_have_count(0)
    transcript = get_card(page, "The model saw")

    click_button(page, "Call")
    expect(page.get_by_text("1 of 4: Indexing")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_be_visible()
    save_screenshots(page, "playground-progress")
    assert_accessible(page)
    click_button(page, "Cancel the request")
    expect(page.locator(".alert.danger")).to_contain_text("cancelled")
    may_finish.set()
    click_button(page, "Call")
    expect(transcript).to_contain_text("Indexed.")

    fill_inputs(page, {ITEM_LABEL: "Resource: note"})
    click_button(page, "Read")
    expect(transcript).to_contain_text("Read with Bearer [secret]")
    fill_inputs(page, {ITEM_LABEL: "Resource template: notes"})
    click_button(page, "Read")
    expect(page.get_by_text("Replace {id} with a value.")).to_be_visible()
    fill_inputs(page, {"URI": "note://7"})
    click_button(page, "Read")
    expect(transcript).to_contain_text("note://7")
    fill_inputs(page, {ITEM_LABEL: "Prompt: summary", "topic": "orders"})
    click_button(page, "Get")
    expect(transcript).to_contain_text("Summarise orders.")
    assert "fake-token" not in page.inner_text("main")
    save_screenshots(page, "playground-prompt")
    assert_accessible(page)
