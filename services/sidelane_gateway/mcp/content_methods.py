"""The resource, prompt, completion and skill methods of a toolset that has `servers`."""

from sidelane_gateway.mcp.content_server import ContentServer
from sidelane_gateway.mcp.method_table import McpExtension, Method
from sidelane_gateway.mcp.methods import encode_result
from sidelane_gateway.mcp.requests import McpRequest
from sidelane_gateway.mcp.toolsets import VARIABLES_KEY, ToolsetServer
from sidelane_protocols.mcp.apps import APPS_EXTENSION
from sidelane_protocols.mcp.content_methods import (
    COMPLETE,
    GET_PROMPT,
    LIST_METHODS,
    NAME_PARAMS,
    READ_RESOURCE,
    Json,
)
from sidelane_protocols.mcp.skills import GET_SKILL, LIST_SKILLS, READ_DIRECTORY, SKILLS_EXTENSION
from sidelane_runtime.telemetry.tracing import set_span_attributes

_CAPABILITY_BY_METHOD = {method: method.partition("/")[0] for method in LIST_METHODS} | {
    **dict.fromkeys((READ_RESOURCE, READ_DIRECTORY, LIST_SKILLS, GET_SKILL), "resources"),
    GET_PROMPT: "prompts",
    COMPLETE: "completions",
}


async def _handle_content_request(request: McpRequest[ToolsetServer]) -> bytes:
    method, params = request.method, request.params
    set_span_attributes({"mcp.method.name": method, "mcp.protocol.version": request.revision})
    if method in NAME_PARAMS and isinstance(name := params.get(NAME_PARAMS[method]), str):
        request.check_name_header(name)
    meta = params.get("_meta")
    # A non-object `_meta` is forwarded, so that variable validation rejects it.
    variables = meta.get(VARIABLES_KEY) if isinstance(meta, dict) else meta
    server = ContentServer(request.context.gateway, request.identity, request.server.record)
    result = await server.handle_request(method, params, variables, request.revision)
    return encode_result(request, result, is_cacheable_method=method not in (GET_PROMPT, COMPLETE))


def _get_capabilities(request: McpRequest[ToolsetServer]) -> Json:
    if not request.server.record.spec.servers:
        return {}
    capabilities: Json = {capability: {} for capability in _CAPABILITY_BY_METHOD.values()}
    server = ContentServer(request.context.gateway, request.identity, request.server.record)
    skills = server.get_skills_capability()
    extensions: Json = {APPS_EXTENSION: {}} | ({SKILLS_EXTENSION: skills} if skills else {})
    return capabilities | {"extensions": extensions}


EXTENSION = McpExtension(
    {
        method: Method(_handle_content_request, capability)
        for method, capability in _CAPABILITY_BY_METHOD.items()
    },
    _get_capabilities,
)
