"""An upstream server of revision 2026-07-28 with everything that the suite requests by name."""

import asyncio
import json

from aiohttp import web

from tests.harness.mcp_scripted import (
    ScriptedServer,
    build_rpc_response,
    build_text_result,
    encode_sse_event,
    open_stream,
)
from tests.harness.mcp_sdk import MODERN
from tests.interop.conformance import content, skills

TASK_TOOLS = [
    "slow_compute",
    "failing_job",
    "protocol_error_job",
    "confirm_delete",
    "multi_input",
    "test_tool_with_task",
]
_STRING = {"type": "string"}
_NAME_FIELDS = {"name": _STRING}
_CONFIRM_FIELDS = {"confirm": {"type": "boolean"}}
_TOOL_FIELDS = {
    "json_schema_2020_12_tool": {"inputSchema": content.ALL_KEYWORDS_SCHEMA},
    "with_mirrored_argument": {"inputSchema": content.PARAM_HEADER_SCHEMA},
    "failing_job": {"execution": {"taskSupport": "required"}},
    "test_tool_with_task": {"execution": {"taskSupport": "required"}},
}
_RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "A note."},
    "test://static-binary": {"mimeType": "image/gif", "blob": content.GIF},
    "test://watched-resource": {"mimeType": "text/plain", "text": "A watched note."},
}
_TEMPLATE = {"uriTemplate": "test://template/{id}/data", "name": "data"}


def _get_params(request):
    return request.json()["params"]


def _get_arguments(request):
    return _get_params(request).get("arguments", {})


def _build_error(request, code, message, data=None, status=200):
    error = {"code": code, "message": message, "data": data}
    body = {"jsonrpc": "2.0", "id": request.json()["id"], "error": error}
    return web.json_response(body, status=status)


def _encode_notification(method, params):
    return encode_sse_event({"jsonrpc": "2.0", "method": method, "params": params})


def _create_constant_tool(*blocks, **fields):
    return lambda _: {"content": blocks, **fields}


def _build_prompt_result(*blocks):
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def _create_eliciting_handler(*rounds, has_state=False, is_prompt=False):
    """Each of `rounds` maps the keys of its input requests to their form fields."""

    def handle_request(request):
        params = _get_params(request)
        responses = params.get("inputResponses", {})
        index = int(params.get("requestState", 0))
        if all(isinstance(responses.get(key), dict) for key in rounds[index]):
            index += 1
        if index == len(rounds):
            prefix = "state-ok" if "requestState" in params else "no state"
            result = build_text_result(f"{prefix}: {json.dumps(responses)}")
            return _build_prompt_result(*result["content"]) if is_prompt else result
        requests = {
            key: {
                "method": "elicitation/create",
                "params": {
                    "message": "Fill in the form.",
                    "requestedSchema": {"type": "object", "properties": fields},
                },
            }
            for key, fields in rounds[index].items()
        }
        state = {"requestState": str(index)} if has_state else {}
        return {"resultType": "input_required", "inputRequests": requests, **state}

    return handle_request


async def _report_progress(request):
    stream = await open_stream(request)
    if (token := _get_params(request)["_meta"].get("progressToken")) is not None:
        for progress in (0, 50, 100):
            params = {"progressToken": token, "progress": progress, "total": 100}
            await stream.write(_encode_notification("notifications/progress", params))
            await asyncio.sleep(0.05)
    await stream.write(encode_sse_event(build_rpc_response(request, build_text_result("Done."))))
    return stream


async def _sleep_for_seconds(request):
    await asyncio.sleep(_get_arguments(request).get("seconds", 0))
    return build_text_result("Done.")


def _require_sampling(request):
    data = {"requiredCapabilities": {"sampling": {}}}
    return _build_error(request, -32021, "The sampling capability is required.", data, 400)


def _read_resource(request):
    uri = _get_params(request)["uri"]
    if uri.startswith("test://template/"):
        return {"contents": [{"uri": uri, "text": json.dumps({"id": uri.split("/")[3]})}]}
    if uri in skills.FILES:
        return {"contents": [{"uri": uri, **skills.FILES[uri]}]}
    if uri not in _RESOURCES:
        return _build_error(request, -32602, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri, **_RESOURCES[uri]}]}


def _get_skill(request):
    if _get_params(request)["uri"] != skills.SKILL["uri"]:
        return _build_error(request, -32602, "Skill not found")
    return {"skill": skills.SKILL}


def _read_directory(request):
    if (entries := skills.DIRECTORIES.get(_get_params(request)["uri"])) is None:
        return _build_error(request, -32602, "Not a directory")
    return {"resources": entries}


_TEXT_TOOL = _create_constant_tool(content.TEXT)
_NAME_TOOL = _create_eliciting_handler({"user_name": _NAME_FIELDS})
_STATEFUL_TOOL = _create_eliciting_handler({"confirm": {"ok": {"type": "boolean"}}}, has_state=True)
_TOOLS = {
    "test_simple_text": _TEXT_TOOL,
    "test_image_content": _create_constant_tool(content.IMAGE),
    "test_audio_content": _create_constant_tool(content.build_silent_audio()),
    "test_embedded_resource": _create_constant_tool(content.RESOURCE),
    "test_multiple_content_types": _create_constant_tool(
        content.TEXT, content.IMAGE, content.RESOURCE
    ),
    "test_error_handling": _create_constant_tool(content.TEXT, isError=True),
    "test_tool_with_progress": _report_progress,
    "test_logging_tool": _TEXT_TOOL,
    "test_missing_capability": _require_sampling,
    "json_schema_2020_12_tool": _TEXT_TOOL,
    "with_mirrored_argument": _TEXT_TOOL,
    "test_elicitation": _create_eliciting_handler(
        {"user": {"username": _STRING, "email": _STRING}}
    ),
    "test_elicitation_sep1034_defaults": _create_eliciting_handler(
        {"form": content.DEFAULT_VALUE_FIELDS}
    ),
    "test_elicitation_sep1330_enums": _create_eliciting_handler({"form": content.ENUM_FIELDS}),
    "test_streaming_elicitation": _NAME_TOOL,
    "test_input_required_result_elicitation": _NAME_TOOL,
    "test_input_required_result_request_state": _STATEFUL_TOOL,
    # The upstream state is not signed, so only Sidelane can detect a modification.
    "test_input_required_result_tampered_state": _STATEFUL_TOOL,
    "test_input_required_result_multi_round": _create_eliciting_handler(
        {"step1": _NAME_FIELDS}, {"step2": {"color": _STRING}}, has_state=True
    ),
    "greet": lambda request: build_text_result(f"Hello, {_get_arguments(request).get('name')}!"),
    "slow_compute": _sleep_for_seconds,
    "failing_job": _create_constant_tool(content.TEXT, isError=True),
    "protocol_error_job": lambda request: _build_error(request, -32603, "Internal error"),
    "confirm_delete": _create_eliciting_handler({"confirm": _CONFIRM_FIELDS}),
    "multi_input": _create_eliciting_handler({"name": _NAME_FIELDS, "confirm": _CONFIRM_FIELDS}),
    "test_tool_with_task": _NAME_TOOL,
}
_PROMPTS = {
    "test_simple_prompt": lambda _: _build_prompt_result(content.TEXT),
    "test_prompt_with_arguments": lambda request: _build_prompt_result(
        {"type": "text", "text": json.dumps(_get_arguments(request))}
    ),
    "test_prompt_with_embedded_resource": lambda _: _build_prompt_result(content.RESOURCE),
    "test_prompt_with_image": lambda _: _build_prompt_result(content.IMAGE, content.TEXT),
    "test_input_required_result_prompt": _create_eliciting_handler(
        {"user_context": {"context": _STRING}}, is_prompt=True
    ),
}


class ConformanceServer(ScriptedServer):
    def __init__(self, upstream):
        super().__init__(upstream)
        self._listeners = []
        self._handlers = {
            "tools": _TOOLS
            | {
                "test_trigger_tool_change": lambda _: self._extend_list("tools"),
                "test_trigger_prompt_change": lambda _: self._extend_list("prompts"),
            },
            "prompts": dict(_PROMPTS),
        }
        capabilities = {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "completions": {},
            "extensions": {"io.modelcontextprotocol/skills": {"directoryRead": True}},
        }
        resources = [{"uri": uri, "name": uri, "description": "A note."} for uri in _RESOURCES]
        self.on = {
            "server/discover": lambda _: {
                "supportedVersions": [MODERN],
                "capabilities": capabilities,
            },
            "tools/list": self._list_tools,
            "tools/call": lambda request: self._call_handler("tools", request),
            "prompts/list": lambda _: {"prompts": self._list_entries("prompts")},
            "prompts/get": lambda request: self._call_handler("prompts", request),
            "resources/list": lambda _: {"resources": [*resources, skills.MANIFEST_RESOURCE]},
            "resources/directory/read": _read_directory,
            "skills/list": lambda _: {"skills": [skills.SKILL]},
            "skills/get": _get_skill,
            "resources/templates/list": lambda _: {"resourceTemplates": [_TEMPLATE]},
            "resources/read": _read_resource,
            "completion/complete": lambda _: {"completion": {"values": ["paris", "park"]}},
            "subscriptions/listen": self._stream_notifications,
        }

    def _list_entries(self, list_name):
        return [{"name": name, "description": "A fixture."} for name in self._handlers[list_name]]

    def _list_tools(self, request):
        tools = [
            tool | {"inputSchema": {"type": "object"}} | _TOOL_FIELDS.get(tool["name"], {})
            for tool in self._list_entries("tools")
        ]
        return {"tools": tools}

    def _call_handler(self, list_name, request):
        if handler := self._handlers[list_name].get(_get_params(request)["name"]):
            return handler(request)
        return _build_error(request, -32602, f"params.name is not in {list_name}/list.")

    def _extend_list(self, list_name):
        handlers = self._handlers[list_name]
        handlers[f"zz_added_{len(handlers)}"] = next(iter(handlers.values()))
        for queue in self._listeners:
            queue.put_nowait(list_name)
        return build_text_result("Changed.")

    async def _stream_notifications(self, request):
        filters, queue = _get_params(request)["notifications"], asyncio.Queue()
        params = {"_meta": {"io.modelcontextprotocol/subscriptionId": request.json()["id"]}}
        self._listeners.append(queue)
        try:
            stream = await open_stream(request)
            method = "notifications/subscriptions/acknowledged"
            await stream.write(_encode_notification(method, params | {"notifications": filters}))
            while True:
                list_name = await queue.get()
                if filters.get(f"{list_name}ListChanged"):
                    method = f"notifications/{list_name}/list_changed"
                    await stream.write(_encode_notification(method, params))
        finally:
            self._listeners.remove(queue)
