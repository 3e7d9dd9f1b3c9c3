"""A tool of any kind, as the pipeline and the entry points see it."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from sidelane_contracts.base import Subject
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.bus import Bus
from sidelane_validation.call_variables import VariableRequirement
from sidelane_validation.locations import ParameterLocation
from sidelane_validation.parameters import Parameters

# The prefix of a tool's name. "builtin" covers all tools that exist only inside a turn.
type ToolKindName = Literal[
    "api", "mcp", "alias", "script", "workflow", "agent", "forms", "builtin"
]
# The NATS subject of the service that runs a tool, or a function in this process.
type Executor = Subject[ToolCall, ToolResult] | Callable[[ToolCall], Awaitable[ToolResult]]


class Dependency(NamedTuple):
    """An edge of the tool dependency graph: a tool, or a toolset, that another tool can call."""

    name: str
    is_toolset: bool = False
    # Whether the arguments of the calling tool can be passed on to it.
    receives_arguments: bool = True


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    kind: ToolKindName
    description: str
    parameters: Parameters
    executor: Executor
    ref: ToolRef
    # In seconds. It does not apply to a local executor, which its request's deadline bounds.
    timeout: float
    dependencies: tuple[Dependency, ...] = ()
    # The variables that are validated before a call, and sent to the executor.
    variable_requirements: tuple[VariableRequirement, ...] = ()
    # Variables that are also sent, unvalidated, for its dependencies. None means all.
    forwarded_variables: frozenset[str] | None = frozenset()
    # Whether it calls other tools. If not, its service masks the secrets that it declares.
    is_composite: bool = False
    # Whether its upstream may keep state between calls, so that it needs `Caller.partition`.
    is_stateful: bool = False
    # Whether its executor exchanges `Caller.subject_token` for the upstream's token.
    exchanges_token: bool = False
    # Whether its upstream runs it only as an MCP task.
    requires_task: bool = False
    # Whether a call may be repeated when its outcome is unknown.
    idempotent: bool = False
    # Whether it has no side effects, by its HTTP method or its manager. Never an upstream's hint.
    read_only: bool = False
    argument_locations: Mapping[str, Collection[ParameterLocation]] = field(default_factory=dict)
    # More fields of its MCP listing, such as `title`, `annotations` and `outputSchema`.
    listing: Mapping[str, Any] = field(default_factory=dict)
    # jq filters over a successful result, in order: those of an alias's target are first.
    result_filters: tuple[str, ...] = ()
    max_result_chars: int | None = None
    # For a tool that delegates to another, such as an alias: returns the target and its validated
    # arguments. This avoids a NATS round trip.
    forward: (
        Callable[[dict[str, Any], Variables], Awaitable[tuple[Tool, dict[str, Any]]]] | None
    ) = None
    # The name that a key's tool policy must allow, if it differs from `name`.
    policy_name: str | None = None
    # If true, no policy of the organisation applies to it.
    is_exempt_from_policies: bool = False
    # If false, a call that reaches the executor has no span and no `tool.called` event.
    is_audited: bool = True
    # If true, the executor validates arguments and the pipeline does not apply `parameters`.
    validates_own_arguments: bool = False
    # With `validates_own_arguments`: returns the arguments as the executor will interpret them.
    normalize_arguments: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    # If true, the executor's result is already masked and is returned unchanged.
    masks_own_result: bool = False
    # Identifies what a call runs beyond `ref`, such as a form, so that a policy's approval covers
    # it. It raises `ServiceError` to reject a call that no approval could cover.
    fetch_revision: Callable[[Bus, ToolCall], Awaitable[str]] | None = None

    @cached_property
    def is_local(self) -> bool:
        return not isinstance(self.executor, Subject)

    @property
    def needs_subject_token(self) -> bool:
        return self.exchanges_token or self.is_composite

    @cached_property
    def variable_names(self) -> frozenset[str] | None:
        """The names of the variables that this tool receives. None means all."""
        if self.forwarded_variables is None:
            return None
        return self.forwarded_variables | {
            requirement.name for requirement in self.variable_requirements
        }

    @cached_property
    def self_masked_variables(self) -> frozenset[str]:
        secret_names = (
            requirement.name
            for requirement in self.variable_requirements
            if requirement.declaration.secret
        )
        return frozenset(() if self.is_composite else secret_names)

    def narrow_variables(self, variables: Variables) -> Variables:
        names = self.variable_names
        return (
            variables
            if names is None or variables.names <= names
            else variables.select_names(names)
        )


def list_ignored_variables(tools: Collection[Tool], variables: Variables) -> list[str]:
    """Return the names in `variables` that none of `tools` receives."""
    ignored = list(variables.names)
    for tool in tools:
        names = tool.variable_names
        ignored = [name for name in ignored if names is not None and name not in names]
    return ignored
