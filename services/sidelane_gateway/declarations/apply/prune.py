"""Deletes the records that a set no longer declares."""

import asyncio
from collections.abc import Sequence
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.crud.dependants import find_owned_schedules, require_no_dependants
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.models import MAX_APPLY_ERRORS, ApplyRequest
from sidelane_gateway.declarations.apply.schedules import SchedulePlan
from sidelane_gateway.declarations.apply.sets import ManagedRecord, list_managed_records
from sidelane_gateway.declarations.eval_scenarios import ScenarioCollection
from sidelane_runtime.records import Record
from sidelane_validation.evaluation import EvalSuite
from sidelane_validation.issuer import Issuer
from sidelane_validation.oauth_client import OAuthClient
from sidelane_validation.publication import Publication
from sidelane_validation.users import UserAccount

# Deleted after the transaction. Deleting a user or a publication also deletes keys or
# installations, and an issuer's change hook reads the stored OAuth clients.
DEFERRED_MODELS = (UserAccount, Publication, Issuer)


def find_obsolete_records(
    context: CollectionContext, collections: CollectionIndex, caller: Caller, request: ApplyRequest
) -> list[ManagedRecord]:
    if not request.prune:
        return []
    declared_names = {(entry.collection, str(entry.name)) for entry in request.declarations}
    return [
        member
        for member in list_managed_records(context, collections, caller)
        if member.record.managed_by == request.set
        and (member.path, member.name) not in declared_names
    ]


async def check_deletions(
    snapshot: CollectionContext,
    obsolete: Sequence[ManagedRecord],
    changed: Sequence[Record[Any]],
    schedules: SchedulePlan,
) -> None:
    """Raise `conflict` if anything in `snapshot`, which lacks `obsolete`, depends on them."""
    changed_models = {record.model for record in (*changed, *(m.record for m in obsolete))}
    errors = []
    for member in obsolete:
        await asyncio.sleep(0)
        record = member.record
        # References to a model are found by resolving their names.
        await snapshot.registry.write_records([record])
        try:
            dependants = await _find_dependants(snapshot, member)
            require_no_dependants(record.name, schedules.filter_dependants(dependants, record))
            if record.model is not Issuer or OAuthClient not in changed_models:
                for hook in snapshot.change_hooks:
                    await hook(record, None)
        except ServiceError as error:
            if error.status >= 500:
                raise
            message = f"{member.path}/{member.name} cannot be deleted: {error.summary}"
            errors.append(ErrorDetail("prune", message))
        await snapshot.registry.write_records(delete=[record])
    if errors:
        raise combine_errors("conflict", errors[:MAX_APPLY_ERRORS])


async def _find_dependants(snapshot: CollectionContext, member: ManagedRecord) -> list[str]:
    record = member.record
    names = await member.collection.find_dependants(snapshot, record)
    if record.model is UserAccount:
        names += await find_owned_schedules(snapshot, record)
    if record.model is EvalSuite:
        # Deleting the suite would delete scenarios that the set never declared.
        names += [
            f"{member.path}/{member.name}/scenarios/{scenario.spec.name}"
            for scenario in ScenarioCollection(record).list_records(snapshot, record.org)
        ]
    return names
