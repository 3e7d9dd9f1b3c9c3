"""Validates declarations together, with each collection's rules, on a registry snapshot."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched, filterfalse
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.schedules import SCHEDULES
from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors, make_validation_error
from sidelane_core.sensitive_values import SECRET_IS_SET
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_gateway.declarations.apply.mcp_tool_lists import preview_tools
from sidelane_gateway.declarations.apply.models import MAX_APPLY_ERRORS, ApplyRequest, Declared
from sidelane_gateway.declarations.apply.root_causes import find_root_causes
from sidelane_gateway.declarations.apply.secret_diff import (
    find_changed_secrets,
    list_provided_secrets,
)
from sidelane_gateway.declarations.apply.sets import resolve_set
from sidelane_runtime.records import Record
from sidelane_validation.issuer import Issuer
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.oauth_client import OAuthClient
from sidelane_validation.upstream import UpstreamDeclaration

# Concurrent requests to the vault share their socket writes.
_CONCURRENT_COMPARISON_COUNT = 32


@dataclass(eq=False, repr=False)
class PlanStep:
    """An accepted declaration. If it is unchanged, `record` is `previous`."""

    collection: Collection[Any]
    previous: Record[Any] | None
    record: Record[Any]
    secrets_set: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def has_changes(self) -> bool:
        return self.record is not self.previous


class ApplyPlan:
    """Writes each accepted declaration to `snapshot`, for the later ones to reference."""

    def __init__(
        self,
        snapshot: CollectionContext,
        collections: CollectionIndex,
        caller: Caller,
        request: ApplyRequest,
    ) -> None:
        self._collections = collections
        self._caller = caller
        self._request = request
        self._declarations = {
            index: declared
            for index, declared in enumerate(request.declarations)
            if declared.collection != SCHEDULES
        }
        self._steps: dict[int, PlanStep] = {}
        self._errors: dict[int, ServiceError] = {}
        self._snapshot = snapshot

    async def build_steps(self) -> dict[int, PlanStep]:
        """Return the steps by declaration index, or raise one `ServiceError` with all errors."""
        pending_indexes = self._reject_duplicate_names()
        for collection in Issuer.collection, OAuthClient.collection:
            indexes = [i for i in pending_indexes if self._declarations[i].collection == collection]
            await self._run_for_indexes(indexes, self._accept_declaration)
        pending_indexes = [index for index in pending_indexes if index not in self._steps]
        # Endpoints depend only on those, and a publication copies an endpoint's current state.
        endpoint_indexes = await self._run_for_indexes(
            list(filter(self._is_endpoint, pending_indexes)), self._accept_declaration
        )
        await asyncio.gather(
            *(self._preview_mcp_tools(self._steps[index]) for index in endpoint_indexes)
        )
        pending_indexes = list(filterfalse(self._is_endpoint, pending_indexes))
        # A declaration that depends on a later one is rejected, then accepted in a later pass.
        while await self._run_for_indexes(pending_indexes, self._accept_declaration):
            pending_indexes = [index for index in pending_indexes if index not in self._steps]
        if not self._errors:
            await self._run_for_indexes(list(self._steps), self._revalidate_step)
        if self._errors:
            raise combine_errors(
                "invalid_request", self._collect_error_details()[:MAX_APPLY_ERRORS]
            )
        return dict(sorted(self._steps.items()))

    async def compare_secrets(self) -> None:
        """Mark the steps that only repeat stored secrets as unchanged.

        Call it only for a plan that is about to be stored, so that a wrong guess replaces the
        secret.
        """
        steps = [step for step in self._steps.values() if step.previous and step.secrets_set]
        for batch in batched(steps, _CONCURRENT_COMPARISON_COUNT, strict=False):
            await asyncio.gather(*map(self._compare_step_secrets, batch))

    async def _compare_step_secrets(self, step: PlanStep) -> None:
        if previous := step.previous:
            vault = self._snapshot.vault
            step.secrets_set = await find_changed_secrets(vault, previous, step.record)
            if _is_same_declaration(previous, step.record) and not step.secrets_set:
                step.record = previous

    def _reject_duplicate_names(self) -> list[int]:
        indexes_by_name = defaultdict(list)
        for index, declared in self._declarations.items():
            name = declared.name
            indexes_by_name[(declared.collection, name) if isinstance(name, str) else index].append(
                index
            )
        duplicate_error = make_validation_error("name", "This name is declared more than once.")
        self._errors = {
            i: duplicate_error
            for indexes in indexes_by_name.values()
            if len(indexes) > 1
            for i in indexes
        }
        return [index for index in self._declarations if index not in self._errors]

    def _is_endpoint(self, index: int) -> bool:
        collection = self._collections.by_name.get(self._declarations[index].collection)
        return collection is not None and issubclass(collection.model, UpstreamDeclaration)

    async def _run_for_indexes(
        self, indexes: list[int], operation: Callable[[int], Awaitable[None]]
    ) -> list[int]:
        for index in indexes:
            # Yield to the event loop, so that thousands of checks do not delay in-flight calls.
            await asyncio.sleep(0)
            try:
                await operation(index)
                self._errors.pop(index, None)
            except ServiceError as error:
                if error.status >= 500:
                    raise
                self._errors[index] = error
        return [index for index in indexes if index not in self._errors]

    async def _accept_declaration(self, index: int) -> None:
        declared = self._declarations[index]
        collection = await self._collections.resolve_path(
            self._snapshot, self._caller, declared.collection
        )
        org, name = collection.authorize_caller(self._caller), declared.name
        if not isinstance(name, str):
            raise make_validation_error("name", "name is required, as text.")
        previous = await self._find_existing_record(collection, name)
        managed_by = resolve_set(self._request, previous.managed_by if previous else None)
        record = await collection.prepare_record(self._snapshot, org, declared.body, previous)
        record = record.copy_with(managed_by=managed_by)
        _require_sealed(declared, record)
        # Run the hooks before secrets are compared or sent: they may be another organisation's.
        if previous and (
            (previous.text, previous.sealed) != (record.text, record.sealed)
            or previous.managed_by != managed_by
        ):
            for hook in self._snapshot.change_hooks:
                await hook(previous, record)
        new_secrets = list_provided_secrets(previous, record)
        if previous and _is_same_declaration(previous, record) and not new_secrets:
            record = previous
        else:
            await self._snapshot.registry.write_records([record])
        self._steps[index] = PlanStep(collection, previous, record, new_secrets)

    async def _find_existing_record(
        self, collection: Collection[Any], name: str
    ) -> Record[Any] | None:
        with suppress(ServiceError):
            record = await collection.get_record(self._snapshot, self._caller, name)
            # The lookup also matches an id, and apply must not rename that record.
            return record if record.spec.name == name else None
        return None

    async def _preview_mcp_tools(self, step: PlanStep) -> None:
        if step.has_changes and step.record.model is McpServer:
            step.warnings = await preview_tools(self._snapshot, step.record)

    async def _revalidate_step(self, index: int) -> None:
        """Validate step `index` again, since a later declaration may have changed a dependency."""
        step = self._steps[index]
        record, previous = step.record, step.previous
        if step.has_changes:
            await self._snapshot.registry.write_records(
                [previous] if previous else [], delete=[record]
            )
        try:
            await step.collection.validate_spec(self._snapshot, record.org, record.spec, previous)
        finally:
            if step.has_changes:
                await self._snapshot.registry.write_records([record])

    def _collect_error_details(self) -> list[ErrorDetail]:
        details = [
            ErrorDetail(f"declarations.{index}.{detail.field}".rstrip("."), detail.message)
            for index in find_root_causes(
                self._collections, {index: self._declarations[index] for index in self._errors}
            )
            for detail in self._errors[index].field_errors
        ]
        # An apparently missing tool may belong to a server whose tool list could not be fetched.
        return details + [
            ErrorDetail(f"declarations.{index}.url", warning)
            for index, step in self._steps.items()
            for warning in step.warnings
        ]


def _is_same_declaration(previous: Record[Any], record: Record[Any]) -> bool:
    return previous.managed_by == record.managed_by and previous.has_same_spec(record)


def _require_sealed(declared: Declared, record: Record[Any]) -> None:
    for path in declared.secrets:
        value = from_json(record.text)
        try:
            for key in path:
                value = value[key]
        except LookupError, TypeError:
            continue
        if value != SECRET_IS_SET:
            dotted_path = ".".join(map(str, path))
            raise make_validation_error(
                dotted_path, f"{dotted_path} is not a secret field, so its value would be readable."
            )
