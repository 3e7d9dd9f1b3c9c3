"""Named sets. A record's `managed_by` is the name of the set that declares it."""

from dataclasses import dataclass
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.export import list_managed_collections
from sidelane_gateway.declarations.apply.models import ApplyRequest
from sidelane_gateway.declarations.eval_scenarios import ScenarioCollection
from sidelane_runtime.records import Record
from sidelane_validation.evaluation import EvalSuite, Scenario


@dataclass(eq=False, repr=False)
class ManagedRecord:
    path: str
    name: str
    collection: Collection[Any]
    record: Record[Any]


def list_managed_records(
    context: CollectionContext, collections: CollectionIndex, caller: Caller
) -> list[ManagedRecord]:
    """Return the records that `caller` manages and that belong to any set."""
    registry, members = context.registry, []
    for path in list_managed_collections(collections, caller):
        collection = collections.declarable[path]
        members += [
            ManagedRecord(path, record.name, collection, record)
            for record in registry.list_records(
                collection.model, collection.authorize_caller(caller)
            )
            if record.managed_by
        ]
    for scenario in registry.list_records(Scenario, caller.org):
        suite_id, _, name = scenario.name.partition("/")
        if scenario.managed_by and (suite := registry.get_record(EvalSuite, caller.org, suite_id)):
            path = f"{EvalSuite.collection}/{suite.name}/scenarios"
            members.append(ManagedRecord(path, name, ScenarioCollection(suite), scenario))
    return members


def resolve_set(request: ApplyRequest, current_set: str | None) -> str | None:
    """Return the set of a declaration after `request`, which may not take it from another set."""
    if request.set and current_set not in (None, request.set) and not request.take_over:
        message = f"It belongs to the set {current_set}. Remove it there, or take it over."
        raise ServiceError("conflict", message, "name")
    return request.set or current_set
