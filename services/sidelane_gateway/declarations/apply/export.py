"""Exports stored declarations in the format that `/apply` accepts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import KEEP_SECRET
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.models import Declared, FieldPath
from sidelane_runtime.records import Record
from sidelane_validation.evaluation import EvalSuite
from sidelane_validation.publication import Publication


def list_managed_collections(collections: CollectionIndex, caller: Caller) -> list[str]:
    managed_names = []
    for name, collection in collections.declarable.items():
        with suppress(ServiceError):
            collection.authorize_caller(caller)
            managed_names.append(name)
    return managed_names


async def export_collection(
    context: CollectionContext, collections: CollectionIndex, caller: Caller, name: str
) -> AsyncIterator[Declared]:
    collection = await collections.resolve_path(context, caller, name)
    records = collection.list_records(context, collection.authorize_caller(caller))
    for record in sorted(records, key=attrgetter("name")):
        await asyncio.sleep(0)
        if not await _can_be_declared(context, record):
            continue
        body, secrets = await export_fields(context, collection, record)
        if record.model is Publication:
            # The server derives this field from the published tool.
            del body["definition"]
        yield Declared(collection=name, body=body, secrets=secrets)
        if record.model is EvalSuite:
            path = f"{name}/{record.name}/scenarios"
            async for scenario in export_collection(context, collections, caller, path):
                yield scenario


async def export_fields(
    context: CollectionContext, collection: Collection[Any], record: Record[Any]
) -> tuple[View, list[FieldPath]]:
    """Return the non-default fields of `record` as in the API, and the paths of its secrets."""
    view = await collection.build_view(context, record)
    non_default_fields = record.spec.model_dump(by_alias=True, exclude_defaults=True)
    body = {name: view[name] for name in non_default_fields}
    return body, [
        path for dotted_path in record.sealed if (path := _insert_keep_marker(body, dotted_path))
    ]


async def _can_be_declared(context: CollectionContext, record: Record[Any]) -> bool:
    """Return False if a change hook makes `record` read-only, as for an installed tool."""
    try:
        for hook in context.change_hooks:
            await hook(record, record)
    except ServiceError:
        return False
    return True


def _insert_keep_marker(body: View, dotted_path: str) -> FieldPath:
    *parent_keys, leaf_key = dotted_path.split(".")
    for key in parent_keys:
        body = body.get(key, {})
    if leaf_key not in body and "has_value" not in body:
        return []
    body.pop("has_value", None)
    body[leaf_key] = dict(KEEP_SECRET)
    return [*parent_keys, leaf_key]
