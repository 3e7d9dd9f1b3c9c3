"""The response model of an import."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field


class FieldChange(BaseModel):
    path: list[str]
    before: Any = Field(description="Null if the field is added.")
    after: Any = Field(description="Null if the field is removed.")


class Imported(BaseModel):
    operation: str
    action: Literal["created", "updated", "unchanged"]
    id: str | None = Field(description="Null in a preview, for a new connector.")
    name: str
    tool_name: str
    required_tool_variables: list[str]
    warnings: list[str]
    changes: list[FieldChange] = Field(description="The difference of an updated connector.")
    connector: dict[str, Any] | None = Field(description="In a preview, the whole declaration.")


class Skipped(BaseModel):
    operation: str
    name: str
    reason: str


class Missing(BaseModel):
    """A connector of the import whose operation is not in the document."""

    operation: str
    name: str
    action: Literal["removed", "kept"]
    reason: str | None = Field(description="Why `remove_missing` did not remove it.")


class ImportReport(BaseModel):
    name: str = Field(description="The name of the import.")
    preview: bool
    imported: list[Imported] = []
    skipped: list[Skipped] = []
    missing: list[Missing] = []


def iter_changes(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[FieldChange]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from iter_changes(before.get(key), after.get(key), (*path, key))
    elif before != after:
        yield FieldChange(path=list(path), before=before, after=after)
