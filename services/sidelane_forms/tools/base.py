"""The declaration of a form tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sidelane_contracts.forms_api.arguments import Arguments
from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.js_values import JsonObject

DESTRUCTIVE_ANNOTATIONS = {"readOnlyHint": False, "destructiveHint": True}


class Launch(NamedTuple):
    form: Form
    # Whether the call resolves the form's fields and has no `expectedPayloadHash`.
    is_unpinned: bool


@dataclass(frozen=True, kw_only=True)
class FormTool[A: Arguments]:
    """An operation that a caller invokes by `name`."""

    name: str
    handler: Callable[[RequestContext, A], Awaitable[JsonObject]]
    arguments: type[A]
    # The user needs at least one of these role options. If empty, every user may call the tool.
    role_options: tuple[str, ...] = ()
    annotations: JsonObject = field(default_factory=lambda: {"readOnlyHint": True})
    # The tool name that a key's policy must allow, if it is not `name`.
    policy_name: str | None = None
    accepts_variables: bool = False
    # Whether a call starts or plans a job, and so honours an `Idempotency-Key`.
    starts_job: Callable[[A], bool] = lambda _: False
    # Returns what a call would launch or plan, without resolving it. For a policy's approval.
    find_launch: Callable[[RequestContext, A], Awaitable[Launch | None]] | None = None

    @property
    def is_mutating(self) -> bool:
        return not self.annotations["readOnlyHint"]


@dataclass(frozen=True, kw_only=True)
class McpFormTool[A: Arguments](FormTool[A]):
    """A form tool that is also listed to models. Its `definition` is public."""

    description: str
    schema_title: str

    @cached_property
    def definition(self) -> JsonObject:
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": self.arguments.model_json_schema() | {"title": self.schema_title},
            "annotations": self.annotations,
        }
