"""The in-memory index of records, and the interface that keeps it current.

Of a collection that is not `is_mirrored`, the `get_` and `list_` methods see only cached records.
Use `find_record`, `find_by_secondary_key` or `storage` for those.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.database import Document
from sidelane_runtime.records.record import Record
from sidelane_runtime.records.storage import RecordStorage
from sidelane_validation.declaration import Declaration


class Registry(ABC):
    """`LiveRegistry` caches MongoDB. `RegistrySnapshot` contains changes that are not stored."""

    def __init__(self, storage: RecordStorage) -> None:
        # For what is not indexed in memory: version history and deletion markers.
        self.storage = storage
        self._models: dict[str, type[Declaration]] = {}
        self._by_id: dict[str, Record[Any]] = {}
        self._by_lookup: dict[str, Record[Any]] = {}
        self._by_name: dict[tuple[str, str], dict[str, Record[Any]]] = defaultdict(dict)
        self._listeners: list[Callable[[Record[Any]], None]] = []

    @abstractmethod
    async def watch_collections(self, *models: type[Declaration]) -> None:
        """Load the collections of `models`, and keep them current."""

    @abstractmethod
    def require_fresh(self) -> None:
        """Raise `unavailable` if the index is so stale that it could contain a revoked key."""

    @abstractmethod
    async def sync(self) -> None:
        """Load every write that was committed before this call."""

    @abstractmethod
    async def sync_if_behind(self) -> None:
        """Load the writes that were announced on the bus. Reads nothing if there are none."""

    @abstractmethod
    async def write_records(
        self,
        put: Sequence[Record[Any]] = (),
        delete: Sequence[Record[Any]] = (),
        *,
        retain_marker: bool = False,
    ) -> None:
        """Write atomically. Raises `stale` if another writer changed one of the records first."""

    @abstractmethod
    async def delete_org_records(self, org: str) -> None:
        """Delete every record of `org`."""

    @abstractmethod
    async def load_unmirrored(self, query: Document) -> None:
        """Like `sync`, and also cache the record of an unmirrored collection that matches."""

    def add_change_listener(self, listener: Callable[[Record[Any]], None]) -> None:
        """Call `listener` with each added, removed or replaced record."""
        self._listeners.append(listener)

    def get_record[D: Declaration](
        self, model: type[D], org: str, name_or_id: str
    ) -> Record[D] | None:
        record = self._by_id.get(name_or_id)
        if record and record.org == org and record.model is model:
            return record
        return self.get_by_name(model, org, name_or_id)

    def get_by_name[D: Declaration](self, model: type[D], org: str, name: str) -> Record[D] | None:
        return self._by_name[org, model.collection].get(name)

    def get_by_secondary_key(self, lookup: str) -> Record[Any] | None:
        return self._by_lookup.get(lookup)

    def list_records[D: Declaration](
        self, model: type[D], org: str | None = None
    ) -> list[Record[D]]:
        """Return the records of `model` in `org`, or in all organisations if `org` is None."""
        if org is None:
            return [record for record in self._by_id.values() if record.model is model]
        return list(self._by_name[org, model.collection].values())

    def list_org_records(self, org: str) -> list[Record[Any]]:
        return [
            record for model in self._models.values() for record in self.list_records(model, org)
        ]

    async def find_record[D: Declaration](
        self, model: type[D], org: str, name_or_id: str
    ) -> Record[D] | None:
        if record := self.get_record(model, org, name_or_id):
            return record
        if model.is_mirrored:
            await self.sync()
        else:
            by_name = {"org": org, "collection": model.collection, "name": name_or_id}
            await self.load_unmirrored({"$or": [{"_id": name_or_id}, by_name]})
        return self.get_record(model, org, name_or_id)

    async def find_by_secondary_key(self, lookup: str) -> Record[Any] | None:
        if lookup not in self._by_lookup:
            await self.load_unmirrored({"lookup": lookup})
        return self._by_lookup.get(lookup)

    async def get_at_version[D: Declaration](
        self, model: type[D], org: str, record_id: str, version: int
    ) -> Record[D]:
        """Return the `version` that a call was validated against, or raise `stale`."""
        record = self.get_record(model, org, record_id)
        if record is None or record.version < version:
            await self.sync()
            record = self.get_record(model, org, record_id)
        if record is None or record.version != version:
            raise ServiceError("stale", "The tool was changed during the call, and did not run.")
        return record

    def _add_record(self, record: Record[Any]) -> None:
        self._by_id[record.id] = record
        self._by_name[record.org, record.model.collection][record.name] = record
        if record.lookup:
            self._by_lookup[record.lookup] = record
        self._notify_listeners(record)

    def _remove_record(self, record: Record[Any]) -> None:
        self._unindex_record(record)
        self._notify_listeners(record)

    def _unindex_record(self, record: Record[Any]) -> None:
        del self._by_id[record.id]
        # In one batch of changes, another record may have taken the name already.
        names = self._by_name[record.org, record.model.collection]
        if names.get(record.name) is record:
            del names[record.name]
        if record.lookup and self._by_lookup.get(record.lookup) is record:
            del self._by_lookup[record.lookup]

    def _notify_listeners(self, record: Record[Any]) -> None:
        for listener in self._listeners:
            listener(record)
