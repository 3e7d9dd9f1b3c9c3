"""Each organisation's tools, built from the registry on first use and cached until a change."""

from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from sidelane_contracts.caller import Caller
from sidelane_runtime.bus import Bus
from sidelane_runtime.records import Record, Registry
from sidelane_tools.policies.policy_set import PolicySet
from sidelane_tools.tool import Tool
from sidelane_validation.declaration import Declaration
from sidelane_validation.policy import ToolPolicy


@dataclass(frozen=True)
class ToolKind:
    """Tools named `PREFIX__NAME`. `list_names` and `find_tool` use `NAME` without the prefix."""

    prefix: str
    # The collections from which its tools are built.
    models: Sequence[type[Declaration]]
    list_names: Callable[[CatalogSnapshot], Iterable[str]]
    find_tool: Callable[[CatalogSnapshot, str], Tool | None]
    # Returns the full names that a caller may see in listings, if the key's policy is not enough.
    fetch_visible_names: Callable[[Bus, Caller], Awaitable[Collection[str]]] | None = None

    @classmethod
    def from_collection(
        cls, model: type[Any], build: Callable[[CatalogSnapshot, Record[Any]], Tool | None]
    ) -> Self:
        """Create a kind in which `build` turns each record of `model` into one tool."""

        def list_names(snapshot: CatalogSnapshot) -> list[str]:
            return [record.name for record in snapshot.registry.list_records(model, snapshot.org)]

        def find_tool(snapshot: CatalogSnapshot, name: str) -> Tool | None:
            record = snapshot.registry.get_by_name(model, snapshot.org, name)
            return build(snapshot, record) if record else None

        return cls(model.tool_prefix, [model], list_names, find_tool)


class CatalogSnapshot:
    """One organisation's tools at one state of the registry."""

    def __init__(self, registry: Registry, all_kinds: Sequence[ToolKind], org: str) -> None:
        self.registry = registry
        self.org = org
        self._kinds = all_kinds
        self._tools: dict[str, Tool | None] = {}
        self._derived: dict[Hashable, Any] = {}

    def get_tool(self, name: str) -> Tool | None:
        return self._tools[name] if name in self._tools else self._build_tool(name)

    def _build_tool(self, name: str) -> Tool | None:
        prefix, _, local_name = name.partition("__")
        # A tool resolves to None while it is being built, which terminates dependency cycles.
        self._tools[name] = None
        try:
            candidates = (
                kind.find_tool(self, local_name) for kind in self._kinds if kind.prefix == prefix
            )
            tool = next(filter(None, candidates), None)
        finally:
            del self._tools[name]
        if tool:
            tool = self._tools[name] = self._forward_policy_variables(tool)
        return tool

    def is_building(self, name: str) -> bool:
        return name in self._tools and self._tools[name] is None

    @cached_property
    def names(self) -> list[str]:
        return sorted({f"{k.prefix}__{name}" for k in self._kinds for name in k.list_names(self)})

    @cached_property
    def secret_names(self) -> frozenset[str]:
        """The variable names that any tool of the organisation declares secret."""
        models = {model for kind in self._kinds for model in kind.models}
        records = (
            record for model in models for record in self.registry.list_records(model, self.org)
        )
        return frozenset(name for record in records for name in record.secret_variables)

    @cached_property
    def policy_set(self) -> PolicySet:
        return PolicySet(self.registry.list_records(ToolPolicy, self.org))

    @cached_property
    def policy_variable_names(self) -> frozenset[str]:
        names = self.policy_set.variable_names
        return names and names - self.secret_names

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for the lifetime of this snapshot."""
        if key not in self._derived:
            self._derived[key] = compute()
        value: T = self._derived[key]
        return value

    def _forward_policy_variables(self, tool: Tool) -> Tool:
        """Add the variables that policies read, so that nested and background calls have them."""
        names = self.policy_variable_names
        if not names or tool.forwarded_variables is None:
            return tool
        return replace(tool, forwarded_variables=tool.forwarded_variables | names)


class Catalog:
    def __init__(self, registry: Registry, kinds: Sequence[ToolKind]) -> None:
        self.registry = registry
        self._kinds = kinds
        self._models = {model for kind in self._kinds for model in kind.models} | {ToolPolicy}
        self._snapshots: dict[str, CatalogSnapshot] = {}

    async def start(self) -> None:
        self.registry.add_change_listener(self._invalidate_snapshot)
        await self.registry.watch_collections(*self._models)

    def get_snapshot(self, org: str) -> CatalogSnapshot:
        snapshot = self._snapshots.get(org)
        if snapshot is None:
            snapshot = self._snapshots[org] = CatalogSnapshot(self.registry, self._kinds, org)
        return snapshot

    async def find_tool(self, org: str, name: str) -> Tool | None:
        if tool := self.get_snapshot(org).get_tool(name):
            return tool
        await self.registry.sync()
        return self.get_snapshot(org).get_tool(name)

    def _invalidate_snapshot(self, record: Record[Any]) -> None:
        if record.model in self._models:
            self._snapshots.pop(record.org, None)
