"""The base class of stored, versioned declarations."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, StringConstraints

from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Secret
from sidelane_validation.parameters import Parameters

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]


class Declaration(BaseModel):
    """Parsing validates only the structure, so stored data always loads. `check` has the rules."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    collection: ClassVar[str]
    id_prefix: ClassVar[str]
    # A declaration that is a tool, or a set of them, is called `PREFIX__NAME`.
    tool_prefix: ClassVar[str | None] = None
    has_version_history: ClassVar[bool] = True
    # If false, the number of records is unbounded, so a process caches only those that it uses.
    is_mirrored: ClassVar[bool] = True

    name: Name

    def check_rules(self, limits: Limits) -> None:
        """Raise a `ServiceError` if the declaration is invalid or exceeds `limits`."""

    def get_schemas(self) -> Sequence[Parameters]:
        """Return the user-supplied JSON Schemas, which registration compiles under limits."""
        schema = getattr(self, "parameters", None)
        return [Parameters(schema)] if isinstance(schema, dict) else []

    def get_origins(self) -> Sequence[str]:
        """Return the origins that receive its secrets. A change requires resending the secrets."""
        return ()

    def get_secret_variables(self) -> Sequence[str]:
        """Return the call variables that it declares secret for the entire organisation."""
        return ()

    def get_tool_dependencies(self) -> Sequence[str]:
        """Return its tool dependencies, which cannot be deleted or renamed while it exists."""
        return ()

    def provides_tool(self, tool: str) -> bool:
        return tool == f"{self.tool_prefix}__{self.name}"

    def collect_secrets(self) -> dict[str, Secret]:
        """Return every secret in the declaration, by dotted path."""
        return dict(_iter_secrets(self, ""))


def _iter_secrets(value: object, path: str) -> Iterator[tuple[str, Secret]]:
    if isinstance(value, Secret):
        yield path.removeprefix("."), value
    elif isinstance(value, BaseModel | dict):
        for name, item in value.items() if isinstance(value, dict) else value:
            yield from _iter_secrets(item, f"{path}.{name}")
