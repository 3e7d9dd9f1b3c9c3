"""`/traces`, `/audit` and `/usage`, which query the audit service."""

from typing import Annotated

from fastapi import Query

from sidelane_contracts import audit
from sidelane_contracts.base import Message, Subject
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.end_users import DIGEST_PATTERN
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import (
    AnyCaller,
    GatewayDep,
    Reader,
)
from sidelane_gateway.http.routing import create_router
from sidelane_gateway.identity import END_USER_HEADER
from sidelane_validation.identity import validate_end_user_id
from sidelane_validation.issuer import Issuer

router = create_router(tags=["audit"])


@router.get("/traces", operation_id="list_traces_traces_get")
async def list_traces(
    gateway: GatewayDep, caller: Reader, filters: Annotated[audit.EventFilter, Query()]
) -> audit.TracePage:
    filters = await _resolve_end_user(gateway, caller, filters)
    query = audit.TraceListQuery(org=caller.org, where=filters, end_user=caller.end_user)
    return await _query_audit_service(gateway, audit.LIST_TRACES, query)


@router.get("/traces/{trace_id}", operation_id="read_trace_traces__trace_id__get")
async def read_trace(gateway: GatewayDep, caller: AnyCaller, trace_id: str) -> audit.Trace:
    """A key sees its own part of a trace, and with the scope `read` all of it."""
    key = None if "read" in caller.scopes else caller.key
    query = audit.TraceQuery(org=caller.org, trace_id=trace_id, key=key, end_user=caller.end_user)
    return await _query_audit_service(gateway, audit.READ_TRACE, query)


@router.get("/audit", operation_id="read_audit_audit_get")
async def read_audit(
    gateway: GatewayDep, caller: Reader, filters: Annotated[audit.AuditFilter, Query()]
) -> audit.AuditPage:
    filters = await _resolve_end_user(gateway, caller, filters)
    return await _query_audit_service(
        gateway, audit.READ_AUDIT, audit.AuditQuery(org=caller.org, where=filters)
    )


@router.get("/usage", operation_id="read_usage_usage_get")
async def read_usage(
    gateway: GatewayDep, caller: Reader, filters: Annotated[audit.UsageFilter, Query()]
) -> audit.Usage:
    filters = await _resolve_end_user(gateway, caller, filters)
    return await _query_audit_service(
        gateway, audit.READ_USAGE, audit.UsageQuery(org=caller.org, where=filters)
    )


async def _resolve_end_user[Filter: audit.EndUserFilter](
    gateway: Gateway, caller: Caller, filters: Filter
) -> Filter:
    """Replace the id in `filters` with its digest, and confine `caller` to its own end user."""
    end_user, issuer = filters.end_user, None
    if filters.issuer is not None:
        if end_user is None:
            raise make_validation_error("issuer", "issuer needs end_user.")
        issuer = await gateway.runtime.registry.find_record(Issuer, caller.org, filters.issuer)
        if issuer is None:
            raise make_validation_error("issuer", "issuer names no entry in /issuers.")
    if end_user is not None and (issuer or not DIGEST_PATTERN.fullmatch(end_user)):
        validate_end_user_id(end_user, "end_user")
        end_user = await gateway.end_user_hasher.compute_digest(caller.org, end_user, issuer)
    if caller.end_user and end_user not in (None, caller.end_user):
        message = f"end_user differs from the header {END_USER_HEADER}."
        raise ServiceError("forbidden", message, "end_user")
    return filters.model_copy(update={"end_user": end_user or caller.end_user, "issuer": None})


async def _query_audit_service[Request: Message, Reply: Message](
    gateway: Gateway, subject: Subject[Request, Reply], query: Request
) -> Reply:
    await gateway.runtime.events.wait_until_flushed(1)
    return await gateway.runtime.bus.request(subject, query, timeout=20)
