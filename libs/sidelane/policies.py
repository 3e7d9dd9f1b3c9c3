"""The collection `/policies`."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from sidelane.drivers import AsyncDriver, SyncDriver
from sidelane.models import ResponseModel, Variables
from sidelane.operations import Operation, operation
from sidelane.requests import ApiRequest
from sidelane.resources import Collection


class PolicyMatch(TypedDict):
    name: str
    tool: str
    effect: Literal["deny", "require_approval", "mark_untrusted"]
    message: str
    error: str | None


class PolicyDecision(ResponseModel):
    _repr_fields = ("decision",)

    decision: Literal["allow", "deny", "require_approval"]
    matches: list[PolicyMatch]


class Policies[Driver: (SyncDriver, AsyncDriver)](Collection[Driver]):
    @operation
    def test(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        variables: Variables | None = None,
        key: str | None = None,
        untrusted: bool = False,
    ) -> Operation[PolicyDecision]:
        """Return the policies that match a call by the key named `key`. Nothing is run."""
        body = {
            "tool": tool,
            "arguments": arguments or {},
            "tool_variables": variables,
            "key": key,
            "conversation": {"untrusted": untrusted},
        }
        return PolicyDecision((yield ApiRequest("POST", "/policies/test", body)))
