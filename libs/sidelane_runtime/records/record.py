"""One stored version of a declaration."""

import hashlib
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.records.documents import FORMAT, RecordDocument
from sidelane_validation.declaration import Declaration


def generate_id(prefix: str) -> str:
    """Return a unique id with `prefix`. Ids sort by creation time."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(6)}"


@dataclass(eq=False, slots=True)
class Record[D: Declaration]:
    model: type[D]
    id: str
    org: str
    name: str
    version: int
    created_at: datetime
    updated_at: datetime
    # The declaration as JSON. Secrets serialise without their values, so this is also its view.
    text: str
    sealed: Mapping[str, str] = field(repr=False)
    # Denormalised from `text`, so that a query over all records needs no parsing.
    secret_variables: Sequence[str]
    tools_used: Sequence[str]
    # A unique secondary key, such as the hash of an API key.
    lookup: str | None = field(default=None, repr=False)
    purge_at: datetime | None = None
    # The id of a user or a key. Not in `text`, so that no request can set it.
    created_by: str | None = None
    # The set that declares it, in `/apply`. Other writes retain it.
    managed_by: str | None = None
    _spec: D | None = field(default=None, init=False, repr=False)
    _derived: dict[object, Any] | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_spec(
        cls,
        org: str,
        spec: D,
        previous: Record[D] | None = None,
        sealed: Mapping[str, str] | None = None,
    ) -> Record[D]:
        """Create the first version of `spec`, or the version after `previous`."""
        timestamp = get_utc_now()
        return cls(
            model=type(spec),
            id=previous.id if previous else generate_id(spec.id_prefix),
            org=org,
            name=spec.name,
            version=previous.version + 1 if previous else 1,
            created_at=previous.created_at if previous else timestamp,
            updated_at=timestamp,
            text=spec.model_dump_json(by_alias=True),
            sealed=sealed or {},
            secret_variables=tuple(spec.get_secret_variables()),
            tools_used=tuple(spec.get_tool_dependencies()),
            lookup=previous.lookup if previous else None,
            created_by=previous.created_by if previous else None,
            managed_by=previous.managed_by if previous else None,
        )

    @property
    def spec(self) -> D:
        if self._spec is None:
            self._spec = self.model.model_validate_json(self.text)
        return self._spec

    @property
    def owner(self) -> str:
        """The encryption context to which the vault binds this record's secrets."""
        return f"{self.model.collection}/{self.id}"

    def has_same_spec(self, newer: Record[D]) -> bool:
        """Compare the declarations. Text that an earlier release stored lacks newer fields."""
        return self.text == newer.text or self.spec.model_dump_json(by_alias=True) == newer.text

    def get_derived[T](self, compute: Callable[[Record[D]], T]) -> T:
        """Return `compute(self)`, cached for this version with `compute` itself as the key."""
        if self._derived is None:
            self._derived = {}
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        value: T = self._derived[compute]
        return value

    def compute_secret_ids(self) -> dict[str, str]:
        """Return an id for each secret path. Ciphertext is salted, so an id reveals no value."""
        return {
            path: hashlib.sha256(ciphertext.encode()).hexdigest()[:24]
            for path, ciphertext in self.sealed.items()
        }

    def copy_with(self, **fields: Any) -> Record[D]:
        return replace(self, **fields)

    def to_document(self, revision: int) -> RecordDocument:
        return {
            "_id": self.id,
            "format": FORMAT,
            "collection": self.model.collection,
            "revision": revision,
            "org": self.org,
            "name": self.name,
            "version": self.version,
            "created_at": self.created_at,
            "updated_at": self.updated_at,
            "text": self.text,
            "sealed": list(self.sealed.items()),
            "secret_variables": self.secret_variables,
            "tools_used": self.tools_used,
            "lookup": self.lookup,
            "purge_at": self.purge_at,
            "created_by": self.created_by,
            "managed_by": self.managed_by,
        }

    @classmethod
    def from_document(cls, model: type[D], document: RecordDocument) -> Record[D]:
        return cls(
            model=model,
            id=document["_id"],
            org=document["org"],
            name=document["name"],
            version=document["version"],
            created_at=document["created_at"],
            updated_at=document["updated_at"],
            text=document["text"],
            sealed=dict(document["sealed"]),
            secret_variables=tuple(document["secret_variables"]),
            tools_used=tuple(document["tools_used"]),
            lookup=document["lookup"],
            purge_at=document["purge_at"],
            created_by=document.get("created_by"),
            managed_by=document.get("managed_by"),
        )
