"""A scriptable MCP server, for behaviour that an SDK server cannot produce."""

import inspect
import json
import secrets

from aiohttp import web

from tests.harness.mcp_sdk import LEGACY, MODERN


def build_text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def build_rpc_response(request, result):
    return {"jsonrpc": "2.0", "id": request.json()["id"], "result": result}


def build_rpc_error(request, code, message, status=200):
    error = {"code": code, "message": message}
    body = {"jsonrpc": "2.0", "id": request.json().get("id"), "error": error}
    return web.json_response(body, status=status)


def encode_sse_event(message):
    return f"event: message\ndata: {json.dumps(message, ensure_ascii=False)}\n\n".encode()


async def open_stream(request):
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request.raw)
    return stream


class ScriptedServer:
    """`on[method]` takes a `RecordedRequest`, and returns a result or an aiohttp response."""

    def __init__(self, upstream, revision=MODERN, *, sessions=True, events=False, path="/mcp"):
        self.upstream, self.url = upstream, upstream.url + path
        self.revision, self.is_stateful, self.events = revision, sessions, events
        self.sessions = set()
        self.tools = [{"name": "work", "inputSchema": {"type": "object"}}]
        self.on = {
            "server/discover": lambda _: {"supportedVersions": [MODERN], "capabilities": {}},
            "tools/list": lambda _: {"tools": self.tools},
            "tools/call": lambda request: build_text_result(request.json()["params"]["name"]),
        }
        upstream.on(path, self._handle_request)

    def filter_requests(self, method):
        return [request for request in self.upstream.requests if _get_method(request) == method]

    async def _handle_request(self, request):
        method = _get_method(request)
        if rejection := self._build_rejection(request, method):
            return rejection
        if method == "initialize":
            return self._initialize_session(request)
        if method == "DELETE":
            self.sessions.discard(request.headers["mcp-session-id"])
        if method not in self.on:
            return web.Response(status=202)
        result = self.on[method](request)
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, web.StreamResponse):
            return result
        if self.events:
            body = encode_sse_event(build_rpc_response(request, result))
            return web.Response(body=body, content_type="text/event-stream")
        return build_rpc_response(request, result)

    def _build_rejection(self, request, method):
        is_modern_request = request.headers.get("mcp-protocol-version") == MODERN
        if is_modern_request != (self.revision == MODERN):
            code = -32000 if is_modern_request else -32022
            return build_rpc_error(request, code, "Unsupported protocol version", 400)
        needs_session = self.revision <= LEGACY and self.is_stateful and method != "initialize"
        if needs_session and request.headers.get("mcp-session-id") not in self.sessions:
            return web.Response(status=404)
        return None

    def _initialize_session(self, request):
        result = {"protocolVersion": self.revision, "capabilities": {"tools": {}}}
        response = web.json_response(build_rpc_response(request, result))
        if self.is_stateful:
            response.headers["Mcp-Session-Id"] = session = secrets.token_hex(8)
            self.sessions.add(session)
        return response


def _get_method(request):
    return request.json().get("method", "response") if request.body else request.method
