"""The request model of an OpenAPI import."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StringConstraints

from sidelane_validation.call_variables import VARIABLE_NAME
from sidelane_validation.declaration import Name

MAX_OPERATIONS = 5000

VariableName = Annotated[str, StringConstraints(pattern=f"^{VARIABLE_NAME.pattern}$")]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class VariableChoice(_Model):
    name: VariableName
    secret: StrictBool = False


class SecurityChoice(_Model):
    name: VariableName
    # Printable ASCII without braces, which would start a placeholder.
    prefix: str | None = Field(
        None,
        pattern=r"^[ -z|~]{0,100}$",
        description="The header's text before the secret, with any space, such as `token `.",
    )


_NAME_SHORTHAND = BeforeValidator(lambda raw: {"name": raw} if isinstance(raw, str) else raw)


class ImportOptions(_Model):
    """The options that are stored with each connector, and that an update inherits."""

    base_url: str | None = Field(None, description="In place of the document's `servers`.")
    prefix: str = Field("", pattern=r"^([A-Za-z0-9][A-Za-z0-9_.-]{0,39})?$")
    variables: dict[str, Annotated[VariableChoice, _NAME_SHORTHAND]] = Field(
        {}, description="Parameters and body fields that become call variables, by their names."
    )
    allow_nested: StrictBool = Field(
        False, description="Also import where a field deeper in the body has a chosen name."
    )
    security: dict[str, Annotated[SecurityChoice, _NAME_SHORTHAND]] = Field(
        {}, description="Security schemes that become secret call variables, by their names."
    )
    timeout_seconds: float | None = None


class DocumentRequest(_Model):
    document: Any = Field(
        description="Swagger 2.0 or OpenAPI 3.0 to 3.2: an object, or JSON or YAML as text."
    )


class ImportRequest(ImportOptions, DocumentRequest):
    name: Name | None = Field(None, description="The import to create or update.")
    operations: tuple[Annotated[str, StringConstraints(max_length=1024)], ...] = Field(
        ("*",), max_length=MAX_OPERATIONS, description="Globs of an operationId, or of `GET /path`."
    )
    auth: dict[str, Any] | None = Field(None, description="One credential for every caller.")
    remove_missing: StrictBool = Field(
        False, description="Delete the import's connectors whose operation is not in the document."
    )
    overwrite: StrictBool = Field(
        False,
        description="Also replace a connector that was edited, belongs to no or another import, "
        "or would lose a call variable.",
    )
    preview: StrictBool = Field(False, description="Show the changes, and store nothing.")
