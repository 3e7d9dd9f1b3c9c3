"""The fields that reduce a tool's result, shared by connectors and aliases."""

from typing import Annotated

from pydantic import Field

from sidelane_core.truncation import MIN_JSON_CHARS

ResultFilter = Annotated[
    str | None,
    Field(
        min_length=1,
        max_length=10_000,
        # jq reads its program as a C string.
        pattern=r"^[^\x00]*$",
        description="A jq filter over a successful JSON result.",
    ),
]
MaxResultChars = Annotated[
    int | None,
    Field(ge=MIN_JSON_CHARS, strict=True, description="A longer result is cut at whole items."),
]
