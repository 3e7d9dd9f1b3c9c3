"""Every entry point with every tool kind, while every service logs at DEBUG."""

import asyncio
import json
from pathlib import Path

import nats
import pytest

from sidelane_contracts.nats_ingress import TOOL_CALL_INGRESS_SUBJECT
from sidelane_tools.kinds import TOOL_KINDS
from tests.browser.steps import add_row, click_button, fill_inputs, get_card
from tests.harness.api import create_key_client, post_call
from tests.harness.binaries import require_binary
from tests.harness.chromium import CHROMIUM, navigate_to_route, open_chromium, sign_in
from tests.harness.composite_tools import create_record, wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results
from tests.harness.forms import build_field, build_form, call_form_tool, write_yaml
from tests.harness.jobs import wait_for_job
from tests.harness.mcp_calls import call_toolset_tool
from tests.harness.polling import wait_until
from tests.harness.runs import post_background
from tests.harness.seeded_stack import STORED_SECRET, TOOLS
from tests.system.nats_ingress.test_ingress import build_cloud_event


def call_over_rest(stack, api, tool, values):
    return post_call(api, tool, TOOLS[tool], values).text


def call_with_bound_key(stack, api, tool, values):
    bound = create_key_client(stack, api, user="t", tool_variables=values, policy={"models": ["*"]})
    return bound.record, call_over_rest(stack, bound, tool, None)


def call_in_background(stack, api, tool, values):
    return wait_for_accepted_run(api, post_background(api, tool, TOOLS[tool], values))


def call_over_mcp(stack, api, tool, values):
    return call_toolset_tool(api, tool, TOOLS[tool], values, toolset="t")


def call_over_nats(stack, api, tool, values):
    async def send_request():
        body = build_cloud_event({"tool": tool, "arguments": TOOLS[tool], "tool_variables": values})
        async with await nats.connect(stack.nats_url) as bus:
            reply = await bus.request(
                TOOL_CALL_INGRESS_SUBJECT, body, 30, headers={"x-api-key": api.key}
            )
        return reply.data

    return asyncio.run(send_request())


def call_from_schedule(stack, api, tool, values):
    # A schedule's plain values are visible to its managers, so both are stored as secrets.
    request = {"tool": tool, "arguments": TOOLS[tool]}
    schedule = create_record(
        api, "schedules", cron="0 0 29 2 *", request=request, tool_variable_secrets=values
    )
    return schedule, wait_for_accepted_run(api, api.post(f"/schedules/{schedule['id']}/runs"))


def _build_turn(tool, values):
    return {"model": "t", "tools": [{"type": "tool", "name": tool}], "tool_variables": values}


def call_in_response(stack, api, tool, values):
    return api.post("/responses", json=_build_turn(tool, values) | {"input": "Go."}).text


def call_in_background_response(stack, api, tool, values):
    body = _build_turn(tool, values) | {"input": "Go.", "background": True}
    return api.get(f"/runs/{api.post('/responses', json=body).json()['id']}?wait=50").text


def call_in_streamed_message(stack, api, tool, values):
    message_fields = {
        "messages": [{"role": "user", "content": "Go."}],
        "max_tokens": 99,
        "stream": True,
    }
    return api.post("/messages", json=_build_turn(tool, values) | message_fields).text


ENTRY_POINTS = [
    call_over_rest,
    call_with_bound_key,
    call_in_background,
    call_over_mcp,
    call_over_nats,
    call_from_schedule,
    call_in_response,
    call_in_background_response,
    call_in_streamed_message,
]


def test_every_tool_kind_is_covered():
    prefixes = {kind.prefix for kind in TOOL_KINDS}
    assert prefixes == {tool.partition("__")[0] for tool in TOOLS}


@pytest.fixture
def check_all_tool_kinds(seeded_stack, leaks):
    """Sends the same values through each entry point to each tool, then checks for leaks."""
    stack, api, replies = seeded_stack.stack, seeded_stack.stack.create_client(), []
    values = {"account": leaks.create_canary("plain"), "token": leaks.create_canary("secret")}
    leaks.watch_value(STORED_SECRET, "stored")
    leaks.watch_value(api.key, "key")

    def count_upstream_calls():
        header_pairs = (
            (r.headers.get("X-Account"), r.headers.get("X-Token"))
            for r in seeded_stack.mock.requests
        )
        return sum(pair == tuple(values.values()) for pair in header_pairs)

    def has_reached_tool():
        assert count_upstream_calls() == len(replies), replies[-1]
        return True

    def check_entry_points(*entry_points):
        for entry_point in entry_points:
            for tool in TOOLS:
                replies.append(entry_point(stack, api, tool, values))
                # A job runs after its launch request has returned.
                wait_until(has_reached_tool)

        model_requests = [
            r.body for r in seeded_stack.mock.requests if r.path == "/chat/completions"
        ]
        paths = "/audit?limit=1000", "/runs", "/api/v2/job", "/export"
        lists = [api.get(path).text for path in paths]
        leaks.assert_no_leaks(
            stack, also={"replies": replies, "model": model_requests, "lists": lists}
        )

    return check_entry_points


def test_no_value_leaks_from_any_entry_point_with_any_tool_kind(check_all_tool_kinds):
    check_all_tool_kinds(*ENTRY_POINTS)


@pytest.fixture
def assistant(seeded_stack, monkeypatch):
    """A chat form for each tool, and a model that makes the call in the user's message."""
    (default_step,) = seeded_stack.model.script

    def make_requested_call(body):
        if "show_for_approval" not in str(body.get("tools")) or extract_tool_results(body):
            return default_step(body)
        tool, arguments = json.loads(body["messages"][-1]["content"])
        return build_tool_call_response(tool, **arguments)

    monkeypatch.setattr(seeded_stack.model, "script", [make_requested_call])
    file = Path(seeded_stack.stack.env["SIDELANE_FORMS_DIR"]) / "forms" / "chat.yaml"
    forms = [
        build_form(tool, *map(build_field, arguments), type="tool", tool=tool, enableForChat=True)
        for tool, arguments in TOOLS.items()
    ]
    write_yaml(file, forms)
    wait_until(
        lambda: (
            "code"
            not in call_form_tool(seeded_stack.stack.create_client(), "get_form", name="api__t")
        )
    )
    yield
    file.unlink()


def call_through_assistant(stack, api, tool, values):
    def send_chat_message(*call):
        return api.post("/chat", json={"model": "t", "message": json.dumps(call)}).json()

    offer = send_chat_message("show_for_approval", {"form": tool, "values": TOOLS[tool]})
    launch_body = {"form": tool, "values": offer["proposal"]["values"], "tool_variables": values}
    report = api.post("/api/v2/tools/resolve_field", json=launch_body).json()
    launch_body["expectedPayloadHash"] = report["payloadHash"]
    job = api.post(
        "/chat/launch", json=launch_body | {"formFingerprint": report["formFingerprint"]}
    )
    assert wait_for_job(api, job.json()["id"])["status"] == "success"
    outcome = send_chat_message("get_job", {"id": job.json()["id"]})
    assert "output" in outcome["text"]
    return offer, report, outcome


def test_no_value_leaks_from_the_assistant(check_all_tool_kinds, assistant):
    check_all_tool_kinds(call_through_assistant)


def test_no_value_leaks_from_the_console(seeded_stack, check_all_tool_kinds):
    def call_in_playground(stack, api, tool, values):
        navigate_to_route(page, f"#/playground?tool={tool}")
        fill_inputs(page, TOOLS[tool])
        for name, value in values.items():
            add_row(page, "value", {"Name": name, "Type": "secret", "Secret value": value})
        click_button(page, "Call")
        get_card(page, "Each tool got").wait_for()
        return (
            page.content(),
            page.context.storage_state(),
            page.evaluate("({...sessionStorage})"),
            urls,
        )

    require_binary("Chromium", CHROMIUM)
    with open_chromium() as chromium:
        page, urls = sign_in(chromium.new_page(), seeded_stack.stack.create_client()), []
        page.on("request", lambda request: urls.extend([request.url, page.url]))
        check_all_tool_kinds(call_in_playground)
