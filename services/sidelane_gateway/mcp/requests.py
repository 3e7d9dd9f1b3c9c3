"""Parses and validates an MCP request, and determines its protocol revision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp.response import McpResponse
from sidelane_protocols.mcp import constants
from sidelane_validation.mcp.param_headers import ParamHeader, decode_header_value

# The specification's default for a client that sends no revision.
_DEFAULT_REVISION = "2025-03-26"

RequestHeaders = Mapping[bytes, bytes]


class RpcError(Exception):
    """Returned as a JSON-RPC error. The message never quotes an argument or a variable."""

    def __init__(self, code: int, message: str, status: int = 200, data: object = None) -> None:
        super().__init__(message)
        self.status = status
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


class UnknownToolError(RpcError):
    def __init__(self) -> None:
        super().__init__(constants.INVALID_PARAMS, "Unknown tool: tools/list has no such name.")


@dataclass(slots=True, repr=False)
class McpRequest[Server]:
    server: Server
    method: str
    params: dict[str, Any]
    id: str | int
    headers: RequestHeaders
    revision: str
    identity: Identity
    context: HttpContext
    response: McpResponse
    is_stateless: bool = field(init=False)
    meta: dict[str, Any] = field(init=False)
    client_capabilities: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.is_stateless = self.revision == constants.STATELESS_REVISION
        meta = self.params.get("_meta")
        self.meta = meta if isinstance(meta, dict) else {}
        capabilities = self.meta.get(constants.CAPABILITIES_KEY)
        self.client_capabilities = capabilities if isinstance(capabilities, dict) else {}

    def check_name_header(self, name: str) -> None:
        """In the stateless revision, require the Mcp-Name header to equal `name`."""
        if self.is_stateless:
            _check_header(self.headers, constants.NAME_HEADER, name)


@dataclass(slots=True)
class McpCall:
    name: str
    arguments: dict[str, Any]
    meta: Any
    """`params._meta` as the client sent it, or None."""
    headers: RequestHeaders | None
    """None in the revisions that do not duplicate body fields in headers."""
    secure_arguments: Any = None
    """MCP Toolbox's `params.secureArguments`, which is another source of variables."""

    def check_param_headers(self, param_headers: Iterable[ParamHeader]) -> None:
        """Require `param_headers` to match the arguments, since a proxy may route on them."""
        if self.headers is None:
            return
        for param_header in param_headers:
            _check_header(self.headers, param_header.header, param_header.get_value(self.arguments))


def get_header(headers: RequestHeaders, name: str) -> str | None:
    value = headers.get(name.encode())
    return None if value is None else value.decode("latin-1")


def resolve_revision(method: str, params: dict[str, Any], headers: RequestHeaders) -> str:
    header_revision = get_header(headers, constants.REVISION_HEADER)
    meta = params.get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    if constants.REVISION_KEY not in meta:
        if header_revision is None or header_revision in constants.HANDSHAKE_REVISIONS:
            return header_revision or _DEFAULT_REVISION
        if header_revision != constants.STATELESS_REVISION:
            raise _make_unsupported_revision_error(header_revision)
    for key in (constants.REVISION_KEY, constants.CAPABILITIES_KEY):
        if meta.get(key) is None:
            raise RpcError(constants.INVALID_PARAMS, f"params._meta lacks {key}.", 400)
    _check_header(headers, constants.REVISION_HEADER, meta[constants.REVISION_KEY])
    if header_revision not in constants.REVISIONS:
        raise _make_unsupported_revision_error(header_revision)
    _check_header(headers, constants.METHOD_HEADER, method)
    return header_revision


def parse_call(params: dict[str, Any], headers: RequestHeaders, revision: str) -> McpCall:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise RpcError(constants.INVALID_PARAMS, "params.name must be the name of a tool.")
    if arguments is not None and not isinstance(arguments, dict):
        raise RpcError(constants.INVALID_PARAMS, "params.arguments must be an object.")
    is_stateless = revision == constants.STATELESS_REVISION
    if is_stateless:
        _check_header(headers, constants.NAME_HEADER, name)
    return McpCall(
        name,
        arguments or {},
        params.get("_meta"),
        headers if is_stateless else None,
        params.get("secureArguments"),
    )


def _check_header(headers: RequestHeaders, name: str, expected: object) -> None:
    actual = get_header(headers, name)
    if actual and actual == expected and actual[0] != "=":
        return
    is_match = (
        actual is expected
        if actual is None or expected is None
        else decode_header_value(actual) == expected
    )
    if not is_match:
        reason = "is missing" if actual is None else "differs from the body"
        raise RpcError(constants.HEADER_MISMATCH, f"The {name.title()} header {reason}.", 400)


def _make_unsupported_revision_error(revision: str | None) -> RpcError:
    data = {"supported": constants.REVISIONS, "requested": revision}
    return RpcError(constants.UNSUPPORTED_REVISION, "Unsupported protocol version.", 400, data)
