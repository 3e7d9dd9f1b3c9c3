"""The provenance of an imported connector, which a later import uses to update it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from sidelane_validation.declaration import Name


class ImportSource(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Name = Field(description="The name of the import.")
    title: str = Field(description="The document's `info.title`.")
    operation: str = Field(description="The method and the path.")
    operation_id: str
    selected_by: str = Field(description="The entry of `operations` that selected it.")
    options: dict[str, Any] = Field(description="The import's options, without `auth`.")
    # A difference from the digest of the current fields means that they were edited.
    description_digest: str
    request_digest: str
