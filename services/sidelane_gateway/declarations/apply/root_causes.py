"""Separates root causes from errors that only reference another rejected declaration."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.models import Declared


def find_root_causes(collections: CollectionIndex, rejected: Mapping[int, Declared]) -> list[int]:
    """Return the indexes in `rejected` that reference no other rejected declaration.

    If there are none, as in a cycle, return all indexes.
    """
    indexes_by_name = defaultdict(set)
    for index, declared in rejected.items():
        collection = collections.by_name.get(declared.collection)
        if collection and collection.model.tool_prefix:
            indexes_by_name[f"{collection.model.tool_prefix}__{declared.name}"].add(index)
        indexes_by_name[str(declared.name)].add(index)
    root_indexes = [
        index
        for index, declared in rejected.items()
        if all(
            indexes_by_name.get(name, set()) <= {index} for name in _iter_referenced_names(declared)
        )
    ]
    return sorted(root_indexes or rejected)


def _iter_referenced_names(declared: Declared) -> Iterator[str]:
    yield from declared.collection.split("/")[1:]
    pending_values = [
        value for field, value in declared.body.items() if field not in ("name", "username")
    ]
    for value in pending_values:
        if isinstance(value, dict | list):
            pending_values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            yield value
            # The server of `mcp__SERVER__TOOL`.
            yield "__".join(value.split("__", 2)[:2])
