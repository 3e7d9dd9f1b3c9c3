"""A registry for dry runs, whose writes stay in memory."""

from collections.abc import Sequence
from typing import Any

from sidelane_runtime.mongo.database import Document
from sidelane_runtime.records.record import Record
from sidelane_runtime.records.registry import Registry
from sidelane_validation.declaration import Declaration


class RegistrySnapshot(Registry):
    """A point-in-time copy of `source`. Neither sees the other's later changes."""

    def __init__(self, source: Registry) -> None:
        super().__init__(source.storage)
        self._source = source
        self._models.update(source._models)
        self._by_id.update(source._by_id)
        self._by_lookup.update(source._by_lookup)
        self._by_name.update({key: dict(records) for key, records in source._by_name.items()})

    async def watch_collections(self, *models: type[Declaration]) -> None:
        for model in models:
            if model.collection not in self._models:
                raise ValueError(f"The source registry does not watch {model.collection}.")

    def require_fresh(self) -> None:
        pass

    async def sync(self) -> None:
        pass

    async def sync_if_behind(self) -> None:
        pass

    async def load_unmirrored(self, query: Document) -> None:
        await self._source.load_unmirrored(query)
        for record in self._source._by_id.values():
            if not record.model.is_mirrored and record.id not in self._by_id:
                self._add_record(record)

    async def write_records(
        self,
        put: Sequence[Record[Any]] = (),
        delete: Sequence[Record[Any]] = (),
        *,
        retain_marker: bool = False,
    ) -> None:
        for record in *delete, *put:
            if previous := self._by_id.get(record.id):
                self._remove_record(previous)
        for record in put:
            self._add_record(record)

    async def delete_org_records(self, org: str) -> None:
        await self.write_records(delete=self.list_org_records(org))
