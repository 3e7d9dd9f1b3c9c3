"""Dispatches an MCP request to the handler of its method."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_protocols.mcp import constants

# Returns the result as encoded JSON, or raises `RpcError` or `ServiceError`.
type Handler = Callable[[McpRequest[Any]], Awaitable[bytes]]
# Receives the handler that it wraps, then the request.
type Middleware = Callable[[Handler, McpRequest[Any]], Awaitable[bytes]]


def apply_if(is_needed: Callable[[McpRequest[Any]], object], middleware: Middleware) -> Middleware:
    """Skip `middleware` unless `is_needed`, so that a plain call has no coroutine frame for it."""
    return lambda handler, request: (
        middleware(handler, request) if is_needed(request) else handler(request)
    )


@dataclass(frozen=True, slots=True)
class Method:
    handler: Handler
    capability: str | None = None
    """A top-level capability. A server that does not advertise it lacks the method."""
    revisions: tuple[str, ...] = constants.REVISIONS


@dataclass(frozen=True)
class McpExtension:
    """A group of methods, and the server capabilities that advertise them."""

    methods: Mapping[str, Method] = field(default_factory=dict)
    get_capabilities: Callable[[McpRequest[Any]], dict[str, Any]] = lambda _: {}
    middleware: Mapping[str, Middleware] = field(default_factory=dict)
    """By method name. The middleware of a later extension runs first."""


class MethodTable:
    def __init__(self, extensions: Iterable[McpExtension]) -> None:
        self._extensions = tuple(extensions)
        self._methods: dict[str, Method] = {}
        for extension in self._extensions:
            self._methods |= extension.methods
        for extension in self._extensions:
            for name, middleware in extension.middleware.items():
                method = self._methods[name]
                handler = partial(middleware, method.handler)
                self._methods[name] = Method(handler, method.capability, method.revisions)

    def get_capabilities(self, request: McpRequest[Any]) -> dict[str, Any]:
        """Merge the capabilities of all extensions, two levels deep."""
        capabilities: dict[str, Any] = {}
        for extension in self._extensions:
            for name, options in extension.get_capabilities(request).items():
                capabilities[name] = capabilities.get(name, {}) | options
        return capabilities

    def dispatch_request(self, request: McpRequest[Any]) -> Awaitable[bytes]:
        method = self._methods.get(request.method)
        if (
            method is None
            or request.revision not in method.revisions
            or (method.capability and method.capability not in self.get_capabilities(request))
        ):
            # To an older client, a 404 would mean that its session has ended.
            status = 404 if request.is_stateless else 200
            message = "Method not found: this server does not advertise it."
            raise RpcError(constants.METHOD_NOT_FOUND, message, status)
        return method.handler(request)
