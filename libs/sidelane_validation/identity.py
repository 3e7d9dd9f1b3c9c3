"""Organisations and their keys."""

import fnmatch
import re
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic_core import from_json, to_json

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.parsing import UtcDatetime
from sidelane_core.sensitive_values import Secret, Variables, is_scalar
from sidelane_validation.declaration import Declaration

Scope = Literal["call", "read", "manage", "approve"]
Glob = Annotated[str, StringConstraints(max_length=256)]

DEFAULT_ORGANIZATION = "default"
# The owner of deployment-wide records. It is not a valid organisation name.
DEPLOYMENT = "_deployment"

MAX_END_USER_CHARS = 256


class AllowedIssuer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    issuer: Glob = Field(description="A glob of the tokens' `iss`.")
    audience: Glob = Field("*", description="A glob of their `aud`.")


class Organization(Declaration):
    collection = "organizations"
    id_prefix = "org"
    has_version_history = False

    # The name is a token of NATS subjects, so it has no dots.
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
    description: str = ""
    allowed_issuers: tuple[AllowedIssuer, ...] = Field(
        (),
        max_length=100,
        exclude_if=lambda entries: not entries,
        description="The issuers and audiences that it may declare in `/issuers`. "
        "The organisation `default` may declare any.",
    )

    def is_issuer_allowed(self, issuer: str, audience: str) -> bool:
        return self.name == DEFAULT_ORGANIZATION or any(
            fnmatch.fnmatchcase(issuer.rstrip("/"), entry.issuer.rstrip("/"))
            and fnmatch.fnmatchcase(audience, entry.audience)
            for entry in self.allowed_issuers
        )


class UsageLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    requests_per_minute: int | None = Field(None, gt=0, le=10**9, strict=True)
    calls_per_day: int | None = Field(
        None, gt=0, le=10**15, strict=True, description="Tool calls, nested ones too, per UTC day."
    )
    tokens_per_day: int | None = Field(
        None, gt=0, le=10**15, strict=True, description="Input and output tokens per UTC day."
    )


class Policy(UsageLimits):
    tools: tuple[Glob, ...] = Field(
        ("*",), max_length=1000, description="Globs of the tools that the key may call."
    )
    models: tuple[Glob, ...] | None = Field(
        None,
        max_length=1000,
        description="Globs of the models that the key may use. Null means none for a key with "
        "bound values, and all for any other. An update that omits it keeps it.",
    )
    per_end_user: UsageLimits | None = Field(None, description="Limits for each end user.")


class BoundValue(Secret):
    """A variable's value bound to a key, as JSON text to preserve its type."""

    @staticmethod
    def _parse_text(raw: object) -> str:
        if not is_scalar(raw):
            raise ValueError("must be a string, a number or a boolean")
        return to_json(raw).decode()


class Key(Declaration):
    collection = "keys"
    id_prefix = "key"
    is_mirrored = False
    has_version_history = False

    name: Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f/]{1,100}$")] = Field(
        default_factory=lambda: f"key-{secrets.token_hex(6)}"
    )
    user: str | None = Field(None, description="The user that the key acts as, in forms.")
    scopes: tuple[Scope, ...] = Field(("call",), min_length=1)
    policy: Policy = Policy()
    expires_at: UtcDatetime | None = None
    tool_variables: dict[str, BoundValue] = Field(
        {}, description="Values that go with every request of this key. Write-only."
    )
    open_variables: tuple[str, ...] = Field(
        (), description="Beside bound values, the names that a request may still send."
    )
    end_user: Secret | None = Field(
        None,
        exclude_if=lambda end_user: end_user is None,
        description="The id of the end user of every request of this key. Write-only.",
    )

    @property
    def is_bound(self) -> bool:
        """Whether the key is meant for one customer, whose requests are not trusted."""
        return bool(self.tool_variables) or self.end_user is not None

    def get_stored_policy(self) -> Policy:
        """Return a stored key's policy. One that predates `policy.models` allows every model."""
        if self.tool_variables and "models" not in self.policy.model_fields_set:
            return self.policy.model_copy(update={"models": ("*",)})
        return self.policy

    def get_model_globs(self) -> tuple[str, ...]:
        """Return a stored key's `policy.models`, with null resolved to its default."""
        if (globs := self.get_stored_policy().models) is not None:
            return globs
        return () if self.is_bound else ("*",)

    def check_rules(self, limits: Limits) -> None:
        if not self.is_bound:
            if self.open_variables:
                raise make_validation_error(
                    "open_variables", "open_variables needs bound tool_variables or end_user."
                )
            return
        if set(self.scopes) != {"call"}:
            raise make_validation_error(
                "scopes", "A key with bound tool_variables or end_user has only the scope call."
            )
        if self.end_user and not self.end_user.is_unchanged:
            validate_end_user_id(self.end_user.reveal(), "end_user")
        if self.tool_variables.keys() & self.open_variables:
            raise make_validation_error("open_variables", "A name cannot be both bound and open.")
        bound = self.tool_variables.items()
        Variables.from_request(
            {n: "" if v.is_unchanged else from_json(v.reveal()) for n, v in bound}, limits
        )


def is_end_user_id(text: str) -> bool:
    return 0 < len(text) <= MAX_END_USER_CHARS and text.isprintable()


def validate_end_user_id(text: str, field: str) -> None:
    if not is_end_user_id(text):
        message = f"{field} must have 1 to {MAX_END_USER_CHARS} printable characters."
        raise make_validation_error(field, message)


@lru_cache(maxsize=4096)
def compile_globs(globs: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


class RetiredName(Organization):
    """The name of a deleted organisation. It cannot be reused, because its audit log remains."""

    collection = "retired_organizations"
