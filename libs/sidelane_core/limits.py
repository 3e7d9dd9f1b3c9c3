"""Size, count and timeout limits of requests and declarations."""

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from sidelane_core.errors import make_validation_error


class Limits(BaseModel):
    max_variables: PositiveInt = Field(64, description="Names in one `tool_variables`.")
    max_variables_bytes: PositiveInt = Field(
        64 * 1024, description="Bytes in one `tool_variables`, names included."
    )
    max_variable_chars: PositiveInt = Field(
        8192, description="Characters in any one value, and in a stored secret."
    )
    max_plain_variable_chars: PositiveInt = Field(
        4096, description="Characters in a value that is not secret."
    )
    max_request_bytes: PositiveInt = Field(16 * 1024 * 1024, description="Bytes in a request body.")
    max_declaration_bytes: PositiveInt = Field(1024 * 1024, description="Bytes in a declaration.")
    max_timeout_seconds: PositiveFloat = Field(
        600, description="The longest `timeout_seconds` of any tool but a workflow."
    )
    max_call_depth: PositiveInt = Field(8, description="How deep tools may call other tools.")

    def check_timeout(self, seconds: float) -> None:
        if seconds > (max_seconds := self.max_timeout_seconds):
            raise make_validation_error(
                "timeout_seconds", f"timeout_seconds cannot be more than {max_seconds:g}."
            )
