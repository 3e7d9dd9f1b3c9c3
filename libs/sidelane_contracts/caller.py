"""The identity of a caller. An entry point authenticates once and forwards it."""

import hashlib
from typing import NamedTuple

from pydantic import Field
from pydantic_core import to_json

from sidelane_contracts.base import Message
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_validation.identity import Scope, compile_globs


class DailyLimits(NamedTuple):
    calls: int | None
    tokens: int | None
    end_user_calls: int | None
    end_user_tokens: int | None


class Caller(Message):
    org: str
    key: str
    user: str | None = None
    scopes: tuple[Scope, ...] = ()
    tools: tuple[str, ...] = ()
    # Absent only from a replica of a release without `policy.models`, during an upgrade.
    models: tuple[str, ...] = ("*",)
    daily_limits: DailyLimits | None = None
    is_admin: bool = False
    entrance: str = "rest"
    # The number of nested tool calls between the entry point and this caller.
    depth: int = 0
    # A hash of `principal` and all variable values. It can be brute-forced, so it is never stored.
    partition: str | None = Field(None, repr=False)
    # The run or turn that contains this call. Cancelling that run cancels its child runs.
    parent: str | None = None
    # The position of this call in a run or composite call that an approval can pause.
    call_path: str | None = None
    # The id of the workflow step that makes this call. A nested call does not inherit it.
    step: str | None = None
    # A keyed digest of the end user's id. The id itself does not leave the gateway.
    end_user: str | None = None
    # The id of the issuer that verified the end user, or None if a key named the end user.
    issuer: str | None = None
    # The caller's verified JWT, for token exchange. It is never stored or sent to a tool.
    subject_token: Secret | None = None
    # The ids that share the untrusted mark. If empty, the end user or key is the conversation.
    conversations: tuple[str, ...] = ()
    # Whether code that a model wrote made this call, or a call that encloses it.
    in_model_code: bool = False

    def can_call_tool(self, tool: str) -> bool:
        return "call" in self.scopes and (
            self.tools == ("*",) or bool(compile_globs(self.tools)(tool))
        )

    def can_use_model(self, model_name: str) -> bool:
        return "call" in self.scopes and bool(compile_globs(self.models)(model_name))

    @property
    def principal(self) -> str:
        """Identifies the key together with its end user, to partition state between callers."""
        return f"{self.key}/{self.end_user}" if self.end_user else self.key

    def derive_conversation_id(self, *parts: str) -> str:
        """Hash `parts` with the end user or key, so that no caller can mark another's."""
        return hashlib.sha256(to_json([self.org, self.end_user or self.key, *parts])).hexdigest()

    def is_owner(self, key: str | None, end_user: str | None) -> bool:
        return key == self.key and end_user == self.end_user

    def can_read(self, key: str | None, end_user: str | None) -> bool:
        """Return True if the caller may read a response or run that `key` created for `end_user`.

        A caller with an end user is confined to that end user, whatever its scopes.
        """
        if "read" in self.scopes:
            return self.end_user in (None, end_user)
        return self.is_owner(key, end_user)

    def has_same_permissions(self, other: Caller) -> bool:
        """Compare every field except `subject_token`, since a `Secret` has no equality."""
        return self == other.model_copy(update={"subject_token": self.subject_token})

    def get_span_attributes(self) -> dict[str, str]:
        end_user = {"enduser.pseudo.id": self.end_user} if self.end_user else {}
        return {"sidelane.org": self.org, **end_user}

    def require_scope(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise ServiceError("forbidden", f"This key lacks the scope {scope}.")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise ServiceError("forbidden", "Only the deployment's admin key may do this.")
