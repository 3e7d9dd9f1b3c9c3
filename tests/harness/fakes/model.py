"""A scripted model that records every request and supports each provider's API."""

import asyncio
import json
import secrets

from aiohttp import web

from tests.harness import Upstream
from tests.harness.fakes.provider_responses import ENCODERS, ScriptedResponse

PATHS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic": "/v1/messages",
}


class FakeModel:
    """Returns the responses in `script` in order, then repeats the last one.

    A step is a `ScriptedResponse`, its text, or a function from the request body to either.
    """

    def __init__(self, *script, provider="openai-chat"):
        self.name = f"model-{secrets.token_hex(6)}"
        self.provider = provider
        self.script = list(script)
        self.disconnect_count = 0
        self.server = Upstream()
        self.server.on(PATHS[provider], self._handle_request)

    @property
    def declaration(self):
        return {"name": self.name, "provider": self.provider, "base_url": self.server.url}

    @property
    def requests(self):
        return [request.json() for request in self.server.requests]

    @property
    def received_text(self):
        """The headers and bodies of all received requests."""
        return "\n".join(
            f"{request.headers}\n{request.body.decode()}" for request in self.server.requests
        )

    def get_tool_results(self, request=-1):
        """Return the tool result texts in the request at index `request`."""
        return extract_tool_results(self.requests[request])

    def get_tool_names(self, request=0):
        tools = self.requests[request].get("tools", ())
        return [tool.get("function", tool)["name"] for tool in tools]

    async def _handle_request(self, request):
        body = request.json()
        step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        scripted_response = step(body) if callable(step) else step
        scripted_response = (
            ScriptedResponse(scripted_response)
            if isinstance(scripted_response, str)
            else scripted_response
        )
        if scripted_response.status != 200:
            return web.json_response(
                {"error": {"message": scripted_response.text}}, status=scripted_response.status
            )
        response_body, events = ENCODERS[self.provider](scripted_response)
        if not body.get("stream"):
            await self._wait_for_release(scripted_response)
            return response_body
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request.raw)
        for event in events[:-2] if scripted_response.is_stream_interrupted else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if "delta" in event or "choices" in event:
                await self._wait_for_release(scripted_response)
        if self.provider == "openai-chat" and not scripted_response.is_stream_interrupted:
            await response.write(b"data: [DONE]\n\n")
        return response

    async def _wait_for_release(self, scripted_response):
        try:
            while scripted_response.release_event and not scripted_response.release_event.is_set():
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            self.disconnect_count += 1
            raise


def extract_tool_results(body):
    results_texts = []
    for entry in body.get("messages") or body["input"]:
        if entry.get("role") == "tool":
            results_texts.append(entry["content"])
        elif entry.get("type") == "function_call_output":
            results_texts.append(entry["output"])
        elif isinstance(entry.get("content"), list):
            results = (block for block in entry["content"] if block["type"] == "tool_result")
            results_texts += [result["content"][0]["text"] for result in results]
    return results_texts


def build_tool_call_response(name, **arguments):
    return ScriptedResponse(calls=[(name, arguments)])
