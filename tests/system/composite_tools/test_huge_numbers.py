"""`1e999` parses as infinity. No entry point may convert it to null."""

import pytest
from aiohttp import web

from tests.harness.api import (
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    get_result_text,
)
from tests.harness.composite_tools import create_record
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import get_mcp_calls, post_turn

OVERFLOWING_JSON = '{"n": [1e999]}'


@pytest.fixture(autouse=True)
def untyped_connector(api, upstream):
    create_connector(
        api, upstream.url, parameters=build_object_schema(n={}), request={"method": "POST"}
    )


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/tools/api__t/call", '{"arguments": %s}', "arguments.n"),
        ("/tools/api__t/call", '{"arguments": %s, "background": true}', "arguments.n"),
        ("/aliases", '{"name": "a", "tool": "api__t", "arguments": %s}', "arguments"),
        (
            "/schedules",
            '{"cron": "0 0 1 1 *", "request": {"tool": "api__t", "arguments": %s}}',
            "request.arguments.n",
        ),
    ],
)
def test_request_with_an_overflowing_number_is_rejected(api, upstream, path, body, field):
    error_field, message = assert_rejected(api.post(path, content=body % OVERFLOWING_JSON))
    assert (error_field, "out of range" in message, upstream.requests) == (field, True, [])


def test_a_model_a_script_and_a_step_get_an_error(api, upstream, start_upstream, start_model):
    source = start_upstream()
    source.default = lambda _: web.Response(text=OVERFLOWING_JSON, content_type="application/json")
    create_connector(api, source.url, "source")
    steps = [
        {"id": "a", "tool": "api__source"},
        {"id": "b", "tool": "api__t", "arguments": {"n": "{steps.a.result.n}"}},
    ]
    create_record(api, "workflows", name="w", steps=steps)
    script_source = "await call_tool('api__t', {'n': 1e999})"
    create_record(api, "scripts", name="s", source=script_source, tools=["api__t"])
    model = start_model(ScriptedResponse(calls=[("api__t", OVERFLOWING_JSON)]), "Done.")

    error_texts = [
        get_result_text(call_tool_ok(api, tool)) for tool in ("workflow__w", "script__s")
    ]
    error_texts.append(get_mcp_calls(post_turn(api, model, "api__t"))[0]["error"]["content"])

    assert ["out of range" in text for text in error_texts] == [True] * 3
    assert upstream.requests == []


def test_infinity_and_nan_strings_are_passed_unchanged(api, upstream):
    call_tool_ok(api, arguments={"n": ["Infinity", "NaN", 10**400]})
    assert upstream.requests[0].json() == {"n": ["Infinity", "NaN", 10**400]}


def test_overflowing_turn_parameter_is_rejected(api, start_model):
    body = f'{{"model": "{start_model("Hi.").name}", "input": "?", "temperature": 1e999}}'
    assert api.post("/responses", content=body).json()["error"]["param"] == "temperature"
