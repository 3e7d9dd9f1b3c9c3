"""The outer ASGI application: tracing, the `/v1` prefix, admission control and errors."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.types import ASGIApp, Receive, Scope, Send

from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import (
    ClientDisconnectedError,
    ErrorWriter,
    HttpContext,
    RawRoute,
)
from sidelane_gateway.http.routing import GatewayRoute
from sidelane_gateway.limits.admission import make_overload_error
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.metrics import Histogram

log = logging.getLogger(__name__)

_WILDCARD_SEGMENT = "/"
_MAX_CACHED_PATH_LENGTH = 256
_PROBE_PATHS = ("/healthz", "/readyz")
_REQUEST_DURATION = Histogram(
    "sidelane_http_request_seconds", "Requests, less probes.", "route", "status"
)


class GatewayApp:
    def __init__(
        self,
        gateway: Gateway,
        raw_routes: Sequence[RawRoute],
        api: FastAPI,
        websocket_app: ASGIApp | None = None,
    ) -> None:
        self._gateway = gateway
        self._websocket_app = websocket_app
        # Indexed by the last path segment, so that a request is matched against few patterns.
        self._raw_routes: dict[str, list[RawRoute]] = {}
        for raw_route in raw_routes:
            last_segment = raw_route.path.rpartition("/")[2]
            self._raw_routes.setdefault(
                _WILDCARD_SEGMENT if "{" in last_segment else last_segment, []
            ).append(raw_route)
        self._match_cached_route = lru_cache(maxsize=1024)(self._match_raw_route)
        self._api = api
        # Matched here rather than by FastAPI, because an overload error precedes its routing.
        self._error_writers = [
            (route.methods or (), route.path_regex, route.original_route.write_error)
            for route in iter_route_contexts(api.routes)
            if isinstance(route.original_route, GatewayRoute) and route.original_route.write_error
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and self._websocket_app:
            await self._websocket_app(scope, receive, send)
            return
        started_at, path = perf_counter(), scope["path"]
        path = scope["path"] = (path[3:] if path.startswith("/v1/") else path).rstrip("/") or "/"
        context = HttpContext(self._gateway, scope, receive, send)
        match_route = (
            self._match_cached_route
            if len(path) < _MAX_CACHED_PATH_LENGTH
            else self._match_raw_route
        )
        raw_route, path_parameters = match_route(scope["method"], path)
        is_probe = path in _PROBE_PATHS
        admission, context.counted_org = self._gateway.admission, ""
        is_admitted = not is_probe and admission.try_acquire()
        with context.span as span:
            try:
                if not (is_admitted or is_probe):
                    context.reserve_org = await self._admit_from_reserve(context)
                elif admission.is_busy and is_admitted:
                    await self._pace_request(context)
                if raw_route:
                    await raw_route.handler(context, *path_parameters)
                else:
                    scope["sidelane.context"] = context
                    await self._api(scope, receive, context.send_message)
            except ClientDisconnectedError:
                span.error = "cancelled"
            except Exception as error:
                await self._handle_error(context, raw_route, error)
            finally:
                if is_admitted:
                    admission.release()
                elif context.reserve_org:
                    admission.release_reserve(context.reserve_org)
                if context.counted_org:
                    admission.org_requests.decrement(context.counted_org)
                # The context and the scope refer to each other.
                scope.pop("sidelane.context", None)
            # Record the route template, because the path is user-supplied text.
            route = raw_route.path if raw_route else getattr(scope.get("route"), "path", "")
            if is_probe:
                span.sampled = False
            else:
                _REQUEST_DURATION.observe((route, context.status or 0), perf_counter() - started_at)
            if span.is_exported:
                span.name = f"{scope['method']} {route}".strip()
                span.attributes |= {
                    "http.request.method": scope["method"],
                    "http.route": route,
                    "http.response.status_code": context.status or 0,
                }

    async def _admit_from_reserve(self, context: HttpContext) -> str:
        """Return the request's organisation if others cause the overload. Otherwise reject it."""
        with suppress(ServiceError):
            org = (await context.identify_caller("rest")).caller.org
            if self._gateway.admission.try_acquire_reserve(org):
                return org
        await self._gateway.admission.delay_rejection()
        raise make_overload_error()

    async def _pace_request(self, context: HttpContext) -> None:
        """Queue the request behind those of its organisation. Its route reports a bad key."""
        admission, org = self._gateway.admission, ""
        with suppress(ServiceError):
            org = context.counted_org = (await context.identify_caller("rest")).caller.org
            admission.org_requests.increment(org)
        await admission.pacer.wait_to_start(org)

    def _match_raw_route(self, method: str, path: str) -> tuple[RawRoute | None, Sequence[Any]]:
        for last_segment in path.rpartition("/")[2], _WILDCARD_SEGMENT:
            for raw_route in self._raw_routes.get(last_segment, ()):
                if (match := raw_route.pattern.fullmatch(path)) and method in raw_route.methods:
                    return raw_route, match.groups()
        return None, ()

    def _find_error_writer(self, scope: Scope) -> ErrorWriter:
        for methods, path_regex, write_error in self._error_writers:
            if scope["method"] in methods and path_regex.match(scope["path"]):
                return write_error
        return HttpContext.send_error

    async def _handle_error(
        self, context: HttpContext, raw_route: RawRoute | None, error: Exception
    ) -> None:
        service_error = to_service_error(error)
        if service_error is not error:
            log.error("a request failed", exc_info=error)
        if service_error.status >= 500:
            context.span.error = service_error.code
        if context.status is None:
            write_error = (
                raw_route.write_error if raw_route else self._find_error_writer(context.scope)
            )
            await write_error(context, service_error)
