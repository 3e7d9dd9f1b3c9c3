"""A toolset: a named selection of tools, and the names under which it exposes them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import compile_globs

RUN_CODE = "core__run_code"

_WILDCARD = re.compile(r"[*?\[]")
_PREFIX_GLOB = re.compile(r"[^*?\[]*\*")
_EXPOSED_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")

NameOrGlob = Annotated[str, StringConstraints(min_length=1, max_length=256)]


class Member(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    name: NameOrGlob
    rename: str | None = Field(
        None,
        alias="as",
        description="The name to offer. For a glob, `*` is the text that its `*` matched.",
    )

    @property
    def is_glob(self) -> bool:
        return _WILDCARD.search(self.name) is not None

    def get_exposed_name(self, tool: str) -> str:
        if self.rename is None:
            return tool
        return self.rename.replace("*", tool[len(self.name) - 1 :]) or tool

    def check_rename(self, location: str) -> None:
        if self.rename is None:
            return
        if self.is_glob and not (_PREFIX_GLOB.fullmatch(self.name) and self.rename.count("*") == 1):
            rule = "a renamed glob has one wildcard, a * at its end, and `as` contains one *"
            raise make_validation_error("tools", f"{location}: {rule}.")
        if not _EXPOSED_NAME.fullmatch(
            self.rename.replace("*", "_") if self.is_glob else self.rename
        ):
            raise make_validation_error(
                "tools", f"{location}: `as` is 1 to 128 letters, digits, _, . and -."
            )


class ToolsetResolution(NamedTuple):
    # The full name of each tool, by its exposed name.
    tools: dict[str, str]
    warnings: list[str]


class Toolset(Declaration):
    collection = "toolsets"
    id_prefix = "set"

    description: str = Field("", description="Given to MCP clients as the server's instructions.")
    tools: list[NameOrGlob | Member] = Field([], max_length=10_000)
    servers: list[NameOrGlob] = Field(
        [],
        max_length=64,
        description="The MCP servers whose resources, prompts and instructions it offers.",
    )
    task_tools: list[NameOrGlob] = Field(
        ["workflow__*", "agent__*"],
        max_length=1000,
        description="Full names or globs of the tools that run as tasks for an MCP client that "
        "declares the tasks extension.",
    )
    router: StrictBool = Field(
        False, description="Let the model search the members instead of offering all."
    )
    code_mode: StrictBool = Field(
        False, description="Let the model search the members, and call them from its own Python."
    )

    @property
    def hides_members(self) -> bool:
        return self.router or self.code_mode

    @cached_property
    def members(self) -> list[Member]:
        return [Member(name=entry) if isinstance(entry, str) else entry for entry in self.tools]

    @cached_property
    def is_task_tool(self) -> Callable[[str], object]:
        matches_glob = compile_globs(tuple(self.task_tools))
        # A run finds its tool in the catalog, which has no `core__` tools.
        return lambda name: matches_glob(name) and not name.startswith("core__")

    def check_rules(self, limits: Limits) -> None:
        if len(set(self.servers)) < len(self.servers):
            raise make_validation_error("servers", "servers names an MCP server more than once.")
        tools_by_exposed_name: dict[str, str] = {}
        for index, member in enumerate(self.members):
            member.check_rename(f"tools.{index}")
            if member.is_glob:
                continue
            if (
                tools_by_exposed_name.setdefault(member.get_exposed_name(member.name), member.name)
                != member.name
            ):
                raise make_validation_error(
                    "tools",
                    f"tools.{index}: an earlier member has the same name.",
                    path=f"tools.{index}",
                )

    def resolve_tools(
        self, exists: Callable[[str], object], all_names: Callable[[], list[str]]
    ) -> ToolsetResolution:
        """Resolve the members to tools. In a name conflict, the first claim wins."""
        resolution = ToolsetResolution({}, [])
        for exposed_name, tool in self._iter_name_claims(all_names, resolution.warnings):
            if resolution.tools.setdefault(exposed_name, tool) == tool:
                continue
            has_full_name = resolution.tools.setdefault(tool, tool) == tool
            consequence = "keeps its full name" if has_full_name else "is left out"
            owner = resolution.tools[exposed_name]
            resolution.warnings.append(
                f"{tool} {consequence}: {owner} is offered as {exposed_name}."
            )
        # A deleted member's name stays reserved, so that no other tool receives its calls.
        for member in self.members:
            if not member.is_glob and not exists(member.name):
                resolution.tools.pop(member.get_exposed_name(member.name), None)
                resolution.warnings.append(f"{member.name} is not a tool.")
        return resolution

    def _iter_name_claims(
        self, all_names: Callable[[], list[str]], warnings: list[str]
    ) -> Iterator[tuple[str, str]]:
        """Yield (exposed name, tool). Renamed globs are last: an upstream controls their names."""
        explicit_members = [member for member in self.members if not member.is_glob]
        yield from (
            (member.get_exposed_name(member.name), member.name) for member in explicit_members
        )
        globs = [member for member in self.members if member.is_glob]
        matched: dict[str, str] = {}
        for glob in sorted(globs, key=lambda member: member.rename is None):
            tools = list(filter(compile_globs((glob.name,)), all_names()))
            if not tools:
                warnings.append(f"{glob.name} matches no tool.")
            for tool in tools:
                matched.setdefault(tool, glob.get_exposed_name(tool))
        yield from _sort_unrenamed_first(
            matched, excluded_tools=(member.name for member in explicit_members)
        )


def _sort_unrenamed_first(
    matched: dict[str, str], excluded_tools: Iterable[str]
) -> list[tuple[str, str]]:
    for tool in excluded_tools:
        matched.pop(tool, None)
    claims = [(exposed_name, tool) for tool, exposed_name in matched.items()]
    return sorted(claims, key=lambda claim: claim[0] != claim[1])
