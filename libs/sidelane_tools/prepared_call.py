"""A validated tool call, as interceptors and `ToolPipeline.execute_call` receive it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Final

from sidelane_contracts.caller import Caller
from sidelane_core.sensitive_values import Variables
from sidelane_tools.tool import Tool

# Awaited when the executor has ended, before its result or error is returned.
type AfterCallHook = Callable[[], Awaitable[None]]
# Its argument is true if the call is paused: part of it has run, and repeating it continues it.
type Rollback = Callable[[bool], Awaitable[None]]


@dataclass(slots=True)
class PreparedCall:
    """Most fields are `Final`, since `frozen` would triple the cost of creating one."""

    caller: Final[Caller]
    # The tool that the caller named, with the request's arguments and all of its variables.
    tool: Final[Tool]
    arguments: Final[dict[str, Any]] = field(repr=False)
    variables: Final[Variables]
    # The tool that runs after alias expansion, with exactly what it receives. An alias can put a
    # variable's value in `target_arguments`, so they must not reach a model, a log or an event.
    target: Final[Tool]
    target_arguments: Final[dict[str, Any]] = field(repr=False)
    target_variables: Final[Variables]
    # Whether a declaration named the tool, so that the key's tool policy was not applied.
    is_declared: Final[bool]
    # Each tool behind an alias with its arguments, in order. The last one is `target`.
    delegates: Final[tuple[tuple[Tool, dict[str, Any]], ...]] = field(default=(), repr=False)
    # Each undoes an interceptor's write. They are awaited if the tool provably did not run.
    rollbacks: Final[list[Rollback]] = field(default_factory=list, repr=False)
    # Whether it was admitted earlier and has started, so that it needs no further approval.
    has_started: Final[bool] = False
    # Set by an interceptor: it consumed an approval, which may allow only a paused call's rest.
    is_approved: bool = False
    must_resume: bool = False
