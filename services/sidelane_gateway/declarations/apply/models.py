"""Request and response models of `/apply` and `/export`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints

from sidelane_core.errors import ServiceError

MAX_DECLARATIONS = 10_000
MAX_APPLY_ERRORS = 100

FieldPath = list[str | int]
SetName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,399}$")]


class Declared(BaseModel):
    model_config = ConfigDict(extra="forbid")

    collection: str = Field(description="Its path, such as `eval_suites/smoke/scenarios`.")
    body: dict[str, Any] = Field(repr=False, description="As for a POST to the collection.")
    secrets: list[FieldPath] = Field(
        [], description="The paths of secrets in `body`. None may be a readable field."
    )

    @property
    def name(self) -> object:
        return self.body.get("username", self.body.get("name"))


class ApplyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    declarations: list[Declared] = Field(max_length=MAX_DECLARATIONS)
    dry_run: StrictBool = Field(False, description="Check everything, and store nothing.")
    set: SetName | None = Field(None, description="The set that the declarations belong to.")
    prune: StrictBool = Field(False, description="Delete the other members of `set`.")
    take_over: StrictBool = Field(False, description="Move declarations from other sets to `set`.")


class SetMember(BaseModel):
    set: str
    collection: str
    name: str
    id: str
    version: int
    is_owner_revoked: bool = Field(False, description="Whether a schedule's key was revoked.")


class Change(BaseModel):
    collection: str
    name: str
    action: Literal["created", "updated", "unchanged", "deleted", "failed"]
    id: str | None = None
    version: int | None = None
    adopted: bool = Field(False, description="Whether its set, or a schedule's owner, changes.")
    error: str | None = Field(None, description="Why it failed, after the others were stored.")
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    secrets_set: list[str] = Field(
        [], description="The secrets that get a new value. In a dry run, all that are given."
    )
    warnings: list[str] = []

    def mark_failed(self, error: ServiceError) -> None:
        self.action, self.error = "failed", error.summary
