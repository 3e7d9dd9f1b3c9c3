"""The minimal NATS permissions of each service."""

from typing import NamedTuple

from sidelane_contracts.audit import AUDIT_BATCH_SUBJECT, AUDIT_STREAM, DELETE_BATCH_SUBJECT
from sidelane_contracts.broadcasts import CONNECTION_CREATED, RECORDS_CHANGED
from sidelane_contracts.nats_ingress import TOOL_CALL_INGRESS_SUBJECT
from sidelane_contracts.services import COLOCATED_SERVICES
from sidelane_contracts.vault import ROTATE

_EVENTS = "sidelane.events.>"
# A service that is not listed calls tools, so it may send requests to every service.
_CALLABLE_SERVICES = {"vault": [], "audit": [], "mcp-proxy": ["vault", "mcp-proxy"]}
_GATEWAY_ONLY_SUBJECTS = ["sidelane.rpc.audit.>", ROTATE.name]
_STREAM_ADMIN_SUBJECTS = [f"$JS.API.STREAM.{verb}.{AUDIT_STREAM}" for verb in ("CREATE", "UPDATE")]
_EXTRA_PUBLISH_SUBJECTS = {
    # The NATS server maps a reply subject of another account to a subject under _R_.
    "gateway": ["_R_.>", *_STREAM_ADMIN_SUBJECTS],
    # It stores the revocation of an end user's grant as a record.
    "vault": [RECORDS_CHANGED.name, CONNECTION_CREATED.name],
    "audit": [
        *_STREAM_ADMIN_SUBJECTS,
        f"$JS.API.CONSUMER.*.{AUDIT_STREAM}.>",
        f"$JS.API.CONSUMER.*.*.{AUDIT_STREAM}.>",
        f"$JS.ACK.{AUDIT_STREAM}.>",
        f"$JS.API.STREAM.MSG.GET.{AUDIT_STREAM}",
        DELETE_BATCH_SUBJECT,
    ],
}
_EXTRA_SUBSCRIBE_SUBJECTS = {
    "gateway": [TOOL_CALL_INGRESS_SUBJECT, f"{TOOL_CALL_INGRESS_SUBJECT}.*", _EVENTS]
}


class NatsPermissions(NamedTuple):
    subscribe_allow: list[str]
    publish_allow: list[str]
    publish_deny: list[str]


def get_permissions(service: str, *, is_colocated: bool = False) -> NatsPermissions:
    hosted_services = COLOCATED_SERVICES if is_colocated and service == "gateway" else [service]
    subscribe = [
        *(f"sidelane.rpc.{name}.>" for name in hosted_services),
        *(f"sidelane.cancel.{name}" for name in hosted_services),
        "sidelane.notice.*",
        f"_INBOX.{service}.>",
        *_EXTRA_SUBSCRIBE_SUBJECTS.get(service, ()),
    ]
    callees = _CALLABLE_SERVICES.get(service, ["*"])
    publish = [
        *(f"sidelane.rpc.{callee}.>" for callee in callees),
        *(f"sidelane.cancel.{callee}" for callee in callees),
        *(["sidelane.notice.*"] if callees else []),
        "_INBOX.>",
        _EVENTS,
        AUDIT_BATCH_SUBJECT,
        f"$JS.API.STREAM.INFO.{AUDIT_STREAM}",
        *_EXTRA_PUBLISH_SUBJECTS.get(service, ()),
    ]
    denied = [] if service == "gateway" else _GATEWAY_ONLY_SUBJECTS
    return NatsPermissions(subscribe, publish, denied)
