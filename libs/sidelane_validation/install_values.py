"""Install values: constants that a tool's author sets once."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    model_validator,
)

from sidelane_core.sensitive_values import KEEP_SECRET, Scalar, Secret
from sidelane_validation.call_variables import ScalarType, has_type


class PlainValue(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    type: ScalarType
    value: Any
    description: str = ""

    @model_validator(mode="after")
    def _check_value_type(self) -> Self:
        if not has_type(self.value, self.type):
            raise ValueError(f"the value must be of type {self.type}")
        return self


class SecretValue(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["secret"]
    value: Annotated[Secret, Field(exclude=True)]
    has_value: Literal[True] = True
    description: str = ""


def _expand_shorthand(raw: Any) -> Any:
    """Expand `$keep` and `has_value` to an unchanged secret `value`; default `type` to string."""
    if not isinstance(raw, dict):
        return raw
    if "value" not in raw and True in (raw.get("$keep"), raw.get("has_value")):
        other_fields = {key: value for key, value in raw.items() if key != "$keep"}
        return {"type": "secret", **other_fields, "value": KEEP_SECRET}
    return {"type": "string", **raw}


InstallValue = Annotated[
    Annotated[PlainValue | SecretValue, Discriminator("type")], BeforeValidator(_expand_shorthand)
]
InstallName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_]{0,127}$")]
InstallValues = dict[InstallName, InstallValue]


def get_secret_path(name: str) -> str:
    """Return the name under which the vault encrypts the install value `name`."""
    return f"install_values.{name}.value"


def get_plain_values(values: InstallValues) -> dict[str, Scalar]:
    return {name: entry.value for name, entry in values.items() if isinstance(entry, PlainValue)}
