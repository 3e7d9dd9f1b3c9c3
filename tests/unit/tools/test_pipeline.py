import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolRef, ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.records import Record
from sidelane_tools.catalog import Catalog
from sidelane_tools.kinds import TOOL_KINDS
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.tool import Tool
from sidelane_validation.composite.alias import Alias
from sidelane_validation.connector import ApiConnector
from sidelane_validation.parameters import Parameters
from tests.harness.api import STRING, TOKEN, VALUES, build_object_schema, build_orders_connector

CALLER = Caller(org="acme", key="key_1", scopes=("call",), tools=("*",))
VARIABLES = Variables(VALUES | {"order_status": "open", "unused": "x"})
ALIAS = {
    "name": "mine",
    "tool": "api__orders",
    "arguments": {"status": "{@order_status}"},
    "call_variables": build_object_schema("order_status", order_status=STRING),
}


class FakeRegistry:
    def __init__(self):
        self._records = {}
        self._listeners = []
        self.add_change_listener = self._listeners.append

    def store(self, model, declaration):
        key = model, declaration["name"]
        spec = model.model_validate(declaration)
        record = self._records[key] = Record.from_spec(CALLER.org, spec, self._records.get(key))
        for listener in self._listeners:
            listener(record)

    def get_by_name(self, model, org, name):
        return self._records.get((model, name))

    def list_records(self, model, org):
        return [record for record in self._records.values() if record.model is model]

    def require_fresh(self):
        pass

    async def sync(self):
        pass

    async def watch_collections(self, *models):
        pass


class FakeBus:
    def __init__(self):
        self.requests = []
        self.respond = lambda: ToolResult.from_text("ok")

    async def request(self, subject, request, timeout):
        self.requests.append(request)
        return self.respond()


class FakeEvents:
    has_backlog_capacity = True

    def __init__(self):
        self.emitted = []
        self.durable_count = 0

    def emit_event(self, org, event):
        self.emitted.append(event)

    async def emit_durably(self, org, event):
        self.durable_count += 1
        self.emit_event(org, event)

    def check_backlog_capacity(self):
        if not self.has_backlog_capacity:
            raise ServiceError("unavailable", "The audit backlog is full.")

    async def wait_until_writable(self):
        pass

    def summarize(self):
        return [(event.event_type, event.tool, event.error) for event in self.emitted]


class RecordingInterceptor:
    def __init__(self):
        self.calls = []
        self.error = None

    async def check_call(self, call):
        self.calls.append(call)
        if self.error:
            raise self.error


@pytest.fixture
async def context():
    registry, bus, events = FakeRegistry(), FakeBus(), FakeEvents()
    registry.store(ApiConnector, build_orders_connector("https://shop.example"))
    registry.store(Alias, ALIAS)
    catalog = Catalog(registry, TOOL_KINDS)
    await catalog.start()
    first, second = RecordingInterceptor(), RecordingInterceptor()
    pipeline = ToolPipeline(catalog, bus, events, Limits(), None, [first, second], None, None)
    return SimpleNamespace(
        pipeline=pipeline, registry=registry, bus=bus, events=events, first=first, second=second
    )


def make_local_tool(executor, **fields):
    ref = ToolRef(org=CALLER.org, id="local", version=1)
    parameters = Parameters(build_object_schema(text=STRING))
    return Tool("builtin__local", "builtin", "", parameters, executor, ref, 1, **fields)


async def echo_token(call):
    return ToolResult.from_text(TOKEN)


def raise_error(error):
    raise error


async def test_prepare_call_expands_aliases_without_side_effects(context):
    call = await context.pipeline.prepare_call(CALLER, "alias__mine", {}, VARIABLES)
    assert (call.tool.name, call.arguments) == ("alias__mine", {})
    assert (call.target.name, call.target_arguments) == ("api__orders", {"status": "open"})
    assert call.target_variables.reveal() == VALUES
    assert not (context.first.calls or context.bus.requests or context.events.emitted)
    assert TOKEN not in repr(call) and "'open'" not in repr(call)


@pytest.mark.parametrize(
    ("kind", "in_model_code", "expected_names"),
    [
        ("script", True, VARIABLES.names),
        ("workflow", True, VARIABLES.names),
        ("forms", True, set()),
        ("script", False, set()),
    ],
)
async def test_only_scripts_and_workflows_below_model_code_receive_all_variables(
    context, kind, in_model_code, expected_names
):
    tool = replace(make_local_tool(echo_token, is_composite=True), kind=kind)
    caller = CALLER.model_copy(update={"in_model_code": in_model_code})
    call = await context.pipeline.prepare_call(caller, tool, {}, VARIABLES)
    assert call.target_variables.names == expected_names


async def test_executor_receives_what_the_interceptors_saw(context):
    await context.pipeline.invoke_tool(CALLER, "alias__mine", {}, VARIABLES, direct=True)
    [call], [request], [event] = context.first.calls, context.bus.requests, context.events.emitted
    assert context.second.calls == [call]
    assert (request.tool, request.arguments) == (call.target.name, call.target_arguments)
    assert request.variables.reveal() == call.target_variables.reveal()
    assert (event.tool, event.tool_variables_ignored) == ("alias__mine", ["unused"])


async def test_rejection_skips_later_interceptors_and_the_executor(context):
    context.first.error = ServiceError("forbidden", "Denied.")
    with pytest.raises(ServiceError, match="Denied"):
        await context.pipeline.invoke_tool(CALLER, "api__orders", {}, VARIABLES)
    assert not (context.second.calls or context.bus.requests)
    assert context.events.summarize() == [("tool.refused", "api__orders", "forbidden")]


@pytest.mark.parametrize(
    ("caller_fields", "tool_name", "arguments", "variables", "expected_code"),
    [
        ({"tools": ("alias__*",)}, "api__orders", {}, VARIABLES, "forbidden"),
        ({}, "api__absent", {}, VARIABLES, "not_found"),
        ({}, "api__orders", {"status": 1}, VARIABLES, "invalid_arguments"),
        ({}, "api__orders", {"status": 1}, Variables(), "variable_missing"),
        ({"depth": 9}, "api__orders", {}, VARIABLES, "invalid_request"),
    ],
)
async def test_invalid_call_has_one_event_and_is_not_intercepted(
    context, caller_fields, tool_name, arguments, variables, expected_code
):
    caller = CALLER.model_copy(update=caller_fields)
    with pytest.raises(ServiceError):
        await context.pipeline.invoke_tool(caller, tool_name, arguments, variables)
    expected_name = None if expected_code == "not_found" else tool_name
    assert context.events.summarize() == [("tool.refused", expected_name, expected_code)]
    assert not (context.first.calls or context.bus.requests)


async def test_arguments_first_reports_arguments_before_missing_variables(context):
    with pytest.raises(ServiceError) as raised:
        await context.pipeline.prepare_call(
            CALLER, "api__orders", {"status": 1}, Variables(), arguments_first=True
        )
    assert raised.value.code == "invalid_arguments"


async def test_declared_tool_skips_the_key_policy_but_not_the_interceptors(context):
    caller = CALLER.model_copy(update={"tools": ()})
    await context.pipeline.invoke_tool(caller, "api__orders", {}, VARIABLES, declared=True)
    assert len(context.first.calls) == len(context.bus.requests) == 1


async def test_edited_target_is_intercepted_again(context):
    def edit_alias():
        context.registry.store(Alias, ALIAS | {"arguments": {"status": "was {@order_status}"}})
        context.bus.respond = lambda: ToolResult.from_text("ok")
        raise ServiceError("stale", "The declaration changed.")

    context.bus.respond = edit_alias
    await context.pipeline.invoke_tool(CALLER, "alias__mine", {}, VARIABLES)
    assert [call.target_arguments["status"] for call in context.first.calls] == ["open", "was open"]
    assert context.events.summarize() == [("tool.called", "alias__mine", None)]


@pytest.mark.parametrize(
    ("error", "expected_code", "expected_request_count"),
    [
        (ServiceError("stale", "Changed."), "stale", 3),
        (ServiceError("timeout", "Timed out."), "timeout", 1),
        (asyncio.CancelledError(), "cancelled", 1),
        (RuntimeError(), "internal", 1),
    ],
)
async def test_executor_exception_has_one_event(
    context, error, expected_code, expected_request_count
):
    context.bus.respond = lambda: raise_error(error)
    with pytest.raises(type(error)):
        await context.pipeline.invoke_tool(CALLER, "api__orders", {}, VARIABLES)
    assert len(context.bus.requests) == expected_request_count
    assert context.events.summarize() == [("tool.called", "api__orders", expected_code)]


async def test_error_result_masks_plain_variables(context):
    context.bus.respond = lambda: ToolResult.from_text(f"No {VALUES['account_id']}", "http_404")
    result = await context.pipeline.invoke_tool(CALLER, "api__orders", {}, VARIABLES)
    assert result.get_text() == "No [secret]"


async def test_local_result_is_masked_and_its_event_is_durable(context):
    result = await context.pipeline.invoke_tool(CALLER, make_local_tool(echo_token), {}, VARIABLES)
    assert result.get_text() == "[secret]"
    assert len(context.first.calls) == context.events.durable_count == 1
    assert not context.bus.requests
    assert TOKEN not in json.dumps(context.events.emitted[0].model_dump())


async def test_unaudited_tool_is_intercepted_without_an_event(context):
    await context.pipeline.invoke_tool(
        CALLER, make_local_tool(echo_token, is_audited=False), {}, VARIABLES
    )
    assert len(context.first.calls) == 1 and not context.events.emitted


async def test_key_policy_applies_to_policy_name(context):
    tool = make_local_tool(echo_token, policy_name="forms__get_job")
    caller = CALLER.model_copy(update={"tools": ("forms__get_job",)})
    await context.pipeline.prepare_call(caller, tool, {}, VARIABLES)
    caller = CALLER.model_copy(update={"tools": (tool.name,)})
    with pytest.raises(ServiceError, match="policy"):
        await context.pipeline.prepare_call(caller, tool, {}, VARIABLES)


async def test_full_audit_backlog_rejects_the_call(context):
    context.events.has_backlog_capacity = False
    with pytest.raises(ServiceError, match="backlog"):
        await context.pipeline.invoke_tool(CALLER, "api__orders", {}, VARIABLES)
    assert not context.bus.requests
