"""The operations of both clients."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from sidelane.connections import Connections
from sidelane.drivers import AsyncDriver, SyncDriver
from sidelane.models import (
    Change,
    Declared,
    Event,
    ImportReport,
    Run,
    Status,
    ToolResult,
    Trace,
    Usage,
    Variables,
)
from sidelane.operations import (
    Operation,
    PagedOperation,
    ResourceBase,
    iter_pages,
    operation,
    paged_operation,
)
from sidelane.policies import Policies
from sidelane.requests import ApiRequest, build_path
from sidelane.resources import Approvals, Collection, KeyedCollection, Runs, Tools


class Api[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    def __init__(self, driver: Driver) -> None:
        self._driver: Driver = driver
        self.url = str(driver.http.base_url).rstrip("/")
        self.tools: Tools[Driver] = Tools(driver)
        self.runs: Runs[Driver] = Runs(driver)
        self.policies: Policies[Driver] = Policies(driver, "policies")
        self.connections: Connections[Driver] = Connections(driver)
        self.approvals: Approvals[Driver] = Approvals(driver)
        self.keys: KeyedCollection[Driver] = KeyedCollection(driver, "keys")
        self.issuers: Collection[Driver] = Collection(driver, "issuers")
        self.organizations: KeyedCollection[Driver] = KeyedCollection(driver, "organizations")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def collection(self, *path: str) -> Collection[Driver]:
        """Return the collection at `path`, such as `("eval_suites", "support", "scenarios")`."""
        return Collection(self._driver, *path)

    @operation
    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        variables: Variables | None = None,
        idempotency_key: str | None = None,
    ) -> Operation[ToolResult]:
        """Call `tool`. A tool failure returns a result with `is_error`; a rejected call raises."""
        return ToolResult((yield _build_call_request(tool, arguments, variables, idempotency_key)))

    @operation
    def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        variables: Variables | None = None,
        idempotency_key: str | None = None,
    ) -> Operation[Run]:
        """Call `tool` in the background. `runs.wait` returns the outcome."""
        return Run(
            (
                yield _build_call_request(
                    tool, arguments, variables, idempotency_key, background=True
                )
            )
        )

    @operation
    def apply(
        self,
        declarations: Iterable[Declared],
        *,
        dry_run: bool = False,
        set_name: str | None = None,
        prune: bool = False,
        take_over: bool = False,
    ) -> Operation[list[Change]]:
        """Apply `declarations` atomically. A problem's field is `declarations.N.FIELD`.

        They join the set `set_name`, whose other members `prune` deletes. `take_over` moves them
        from other sets.
        """
        body: dict[str, Any] = {"declarations": list(declarations), "dry_run": dry_run}
        if set_name is not None or prune or take_over:
            body |= {"set": set_name, "prune": prune, "take_over": take_over}
        return [Change(change) for change in (yield ApiRequest("POST", "/apply", body))["data"]]

    @operation
    def export(self, *collections: str) -> Operation[list[Declared]]:
        """Export `collections` as input for `apply`, with `{"$keep": true}` for each secret."""
        response = yield ApiRequest("GET", "/export", query={"collection": collections})
        return list(response["data"])

    @operation
    def import_openapi(
        self,
        document: str | Mapping[str, Any],
        *,
        name: str | None = None,
        base_url: str | None = None,
        prefix: str | None = None,
        operations: list[str] | None = None,
        variables: Mapping[str, Any] | None = None,
        security: Mapping[str, Any] | None = None,
        auth: Mapping[str, Any] | None = None,
        timeout_seconds: float | None = None,
        allow_nested: bool | None = None,
        remove_missing: bool = False,
        overwrite: bool = False,
        preview: bool = False,
    ) -> Operation[ImportReport]:
        """Create or update connectors from `document`. An update inherits each omitted option."""
        options = {
            "name": name,
            "base_url": base_url,
            "prefix": prefix,
            "operations": operations,
            "variables": variables,
            "security": security,
            "auth": auth,
            "timeout_seconds": timeout_seconds,
            "allow_nested": allow_nested,
            "remove_missing": remove_missing,
            "overwrite": overwrite,
            "preview": preview,
        }
        body = {"document": document} | {k: v for k, v in options.items() if v is not None}
        return ImportReport((yield ApiRequest("POST", "/api_connectors/import", body)))

    @operation
    def revoke_user(self, name_or_id: str) -> Operation[None]:
        """Delete the user and the keys that act as them, even if the user owns schedules."""
        yield ApiRequest("POST", build_path("users", name_or_id, "revoke"))

    @operation
    def trace(self, trace_id: str) -> Operation[Trace]:
        return Trace((yield ApiRequest("GET", build_path("traces", trace_id))))

    @paged_operation
    def audit(
        self,
        *,
        type: str | None = None,  # noqa: A002
        tool: str | None = None,
        key_id: str | None = None,
        outcome: str | None = None,
        end_user: str | None = None,
        issuer: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> PagedOperation[Event]:
        """List audit events, newest first. `since` and `until` must be timezone-aware."""
        filters = {"type": type, "tool": tool, "key": key_id, "outcome": outcome}
        filters |= {"end_user": end_user, "issuer": issuer}
        return iter_pages(Event, "/audit", filters | {"since": since, "until": until}, limit)

    @operation
    def usage(
        self,
        *,
        tool: str | None = None,
        model: str | None = None,
        key_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        end_user: str | None = None,
        issuer: str | None = None,
        by: Literal["key", "hour", "end_user"] = "key",
    ) -> Operation[Usage]:
        filters = {"tool": tool, "model": model, "key": key_id, "since": since, "until": until}
        filters |= {"end_user": end_user, "issuer": issuer, "by": by}
        page = usage = yield ApiRequest("GET", "/usage", query=filters)
        while cursor := page["next_cursor"]:
            page = yield ApiRequest("GET", "/usage", query=filters | {"cursor": cursor})
            usage["data"] += page["data"]
        return Usage(usage, next_cursor=None)

    @operation
    def status(self, *services: str) -> Operation[Status]:
        """Return this key's identity, and whether each of `services` responds."""
        return Status((yield ApiRequest("GET", "/status", query={"service": services})))

    @operation
    def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None
    ) -> Operation[Any]:
        """Send a request to any other `path`, and return the response's JSON."""
        # Split into segments, so that an absolute URL cannot send the key to another host.
        return (
            yield ApiRequest(method, build_path(*path.strip("/").split("/")), body, query or {})
        )


def _build_call_request(
    tool: str,
    arguments: object,
    variables: object,
    idempotency_key: str | None,
    **extra_fields: bool,
) -> ApiRequest:
    body = {"arguments": arguments, "tool_variables": variables, **extra_fields}
    headers = {"Idempotency-Key": idempotency_key}
    return ApiRequest("POST", build_path("tools", tool, "call"), body, headers=headers)
