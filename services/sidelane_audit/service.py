"""Stores events, and handles audit, trace and usage queries."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from sidelane_audit.audit_log import AuditLog
from sidelane_audit.event_filter import EventSelector
from sidelane_audit.ingest import AuditIngester
from sidelane_audit.settings import AuditSettings
from sidelane_audit.trace_list import REQUEST_TYPES, list_traces
from sidelane_audit.traces import read_trace
from sidelane_audit.usage import UsageCounters
from sidelane_contracts.audit import (
    LIST_TRACES,
    READ_AUDIT,
    READ_TRACE,
    READ_USAGE,
    AuditPage,
    AuditQuery,
    EventFilter,
    Trace,
    TraceListQuery,
    TracePage,
    TraceQuery,
    Usage,
    UsageQuery,
)
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings = load_settings(AuditSettings)
    audit_log, usage = AuditLog(runtime.store), UsageCounters(runtime.store)
    await audit_log.create_indexes(settings.audit_retention_days)
    await usage.create_indexes(settings.usage_retention_days)
    ingester = AuditIngester(runtime, audit_log, usage)

    async def create_selector(
        org: str, filters: EventFilter, types: Collection[str] | None
    ) -> EventSelector:
        if not filters.cursor:
            await ingester.wait_until_caught_up()
        tools = await usage.match_tool_names(org, filters.tool) if filters.tool else None
        return EventSelector(org, filters, tools=tools, types=types)

    async def handle_audit_query(query: AuditQuery) -> AuditPage:
        filters = query.where
        types = [filters.type] if filters.type else None
        selector = await create_selector(query.org, filters, types)
        return await audit_log.read_page(selector, filters.limit, filters.cursor)

    async def handle_trace_list_query(query: TraceListQuery) -> TracePage:
        # An id also finds a trace without a call, such as that of an edit.
        types = None if query.where.trace_id else REQUEST_TYPES
        selector = await create_selector(query.org, query.where, types)
        return await list_traces(audit_log, query, selector)

    async def handle_trace_query(query: TraceQuery) -> Trace:
        await ingester.wait_until_caught_up()
        return await read_trace(audit_log, query)

    async def handle_usage_query(query: UsageQuery) -> Usage:
        await ingester.wait_until_caught_up()
        return await usage.read_usage(query)

    async with ingester.consume_batches():
        await runtime.bus.register_handler(READ_AUDIT, handle_audit_query)
        await runtime.bus.register_handler(LIST_TRACES, handle_trace_list_query)
        await runtime.bus.register_handler(READ_TRACE, handle_trace_query)
        await runtime.bus.register_handler(READ_USAGE, handle_usage_query)
        yield
