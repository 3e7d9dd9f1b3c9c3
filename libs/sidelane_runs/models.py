"""The read model of a run.

queued ──► running ──► completed, failed
  │  ◄──      │        (requeued only if it has no saved progress)
  └───────────┴──────► cancelled

A running run may be suspended, as `awaiting_approval` or `input_required`, and then runs again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self, get_args

from pydantic_core import to_json

from sidelane_contracts.runs import Status, SuspendedStatus
from sidelane_runs.documents import RunDocument

SUSPENDED_STATUSES: tuple[Status, ...] = get_args(SuspendedStatus)
OPEN_STATUSES: tuple[Status, ...] = ("queued", "running", *SUSPENDED_STATUSES)


def get_status(document: RunDocument) -> Status:
    return document["suspension"]["status"] if "suspension" in document else document["status"]


class RunOwner(NamedTuple):
    """A run's owner when there is no `Caller`. If `key` is None, only `user` owns the run."""

    org: str
    key: str | None
    user: str | None = None
    entrance: str = "schedule"
    end_user: str | None = None


class RunError(NamedTuple):
    code: str
    message: str


class RunState(NamedTuple):
    status: Status
    ended_at: datetime | None


class RunFailedError(Exception):
    """Ends a run as `failed`. `code` is published; it and `message` must contain no values."""

    def __init__(self, code: str, message: str, result: object = None) -> None:
        super().__init__(message)
        self.error = RunError(code, message)
        self.result = result


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: str
    kind: str
    target: str | None
    org: str
    key: str | None
    user: str | None
    end_user: str | None
    schedule: str | None
    parent: str | None
    status: Status
    error: RunError | None
    traceparent: str
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    # Both are encoded JSON. A `RunPage` omits values that are stored in chunks.
    result: bytes | None = field(repr=False)
    public_fields: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def from_document(
        cls,
        document: RunDocument,
        result: bytes | None = None,
        public_fields: Mapping[str, bytes] | None = None,
    ) -> Self:
        error = document.get("error")
        return cls(
            id=document["_id"],
            kind=document["kind"],
            target=document.get("target"),
            org=document["org"],
            key=document.get("key"),
            user=document.get("user"),
            end_user=document.get("end_user"),
            schedule=document.get("schedule"),
            parent=document.get("parent"),
            status=get_status(document),
            error=RunError(*error) if error else None,
            traceparent=document["traceparent"],
            created_at=document["created_at"],
            started_at=document.get("started_at"),
            ended_at=document.get("ended_at"),
            result=result,
            public_fields=public_fields or {},
        )

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    @property
    def is_suspended(self) -> bool:
        return self.status in SUSPENDED_STATUSES

    @property
    def trace_id(self) -> str:
        return self.traceparent.split("-")[1]

    def serialize_view(self) -> bytes:
        """Build the body of `GET /runs/{id}` without parsing `result`."""
        fields: dict[str, Any] = {
            "id": self.id,
            "kind": self.kind,
            "target": self.target,
            "status": self.status,
            "error": self.error._asdict() if self.error else None,
            "key": self.key,
            "end_user": self.end_user,
            "schedule": self.schedule,
            "parent": self.parent,
            "trace_id": self.trace_id,
            "created_at": self.created_at,
            "started_at": self.started_at,
            "ended_at": self.ended_at,
        }
        encoded = {**_group_fields(self.public_fields), "result": self.result or b"null"}
        return b"%b,%b}" % (to_json(fields)[:-1], _encode_members(encoded))


def _group_fields(public_fields: Mapping[str, bytes]) -> dict[str, bytes]:
    """Nest dotted names (`steps.a` becomes `a` in `steps`), which are stored separately."""
    top_level_fields: dict[str, bytes] = {}
    groups: dict[str, dict[str, bytes]] = {}
    for name, value in public_fields.items():
        group, dot, member = name.partition(".")
        if dot:
            groups.setdefault(group, {})[member] = value
        else:
            top_level_fields[name] = value
    return top_level_fields | {
        group: b"{%b}" % _encode_members(members) for group, members in groups.items()
    }


def _encode_members(encoded: Mapping[str, bytes]) -> bytes:
    return b",".join(b"%b:%b" % (to_json(name), value) for name, value in encoded.items())


class RunPage(NamedTuple):
    runs: list[RunRecord]
    next_cursor: str | None

    def serialize_view(self) -> bytes:
        data = b",".join(run.serialize_view() for run in self.runs)
        return b'{"data":[%b],"next_cursor":%b}' % (data, to_json(self.next_cursor))


def encode_json(value: object) -> bytes:
    return value if isinstance(value, bytes) else to_json(value, inf_nan_mode="null")
