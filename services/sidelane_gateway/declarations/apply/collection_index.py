"""The collections of every feature, by name."""

import re
from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated, Any

from fastapi import Depends, Request

from sidelane_contracts.caller import Caller
from sidelane_contracts.schedules import SCHEDULES
from sidelane_core.errors import make_validation_error
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.eval_scenarios import ScenarioCollection
from sidelane_gateway.declarations.eval_suites import SUITES
from sidelane_validation.identity import Key, Organization

_SCENARIOS_PATH = re.compile(r"eval_suites/([^/]+)/scenarios")


class CollectionIndex:
    def __init__(self, collections: Iterable[Collection[Any]]) -> None:
        ordered = sorted(collections, key=attrgetter("model.collection"))
        self.by_name = {collection.model.collection: collection for collection in ordered}
        # Creating a key or an organization returns a new key once, so a file cannot declare one.
        self.declarable = {
            name: collection
            for name, collection in self.by_name.items()
            if collection.model not in (Key, Organization)
        }

    async def resolve_path(
        self, context: CollectionContext, caller: Caller, path: str
    ) -> Collection[Any]:
        """Return the declarable collection at `path`, such as `eval_suites/smoke/scenarios`."""
        if match := _SCENARIOS_PATH.fullmatch(path):
            return ScenarioCollection(await SUITES.get_record(context, caller, match[1]))
        if path not in self.declarable:
            names = ", ".join([*self.declarable, SCHEDULES])
            message = f"This is not a collection of declarations. Those are: {names}."
            raise make_validation_error("collection", message)
        return self.declarable[path]


async def _get_collection_index(request: Request) -> CollectionIndex:
    return CollectionIndex(request.app.state.collections)


CollectionIndexDep = Annotated[CollectionIndex, Depends(_get_collection_index)]
