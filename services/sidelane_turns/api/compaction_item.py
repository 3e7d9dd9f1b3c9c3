"""The `compaction` item, which replaces the model's part of a conversation with a summary."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter

from sidelane_contracts.caller import Caller
from sidelane_core.errors import make_validation_error
from sidelane_turns.conversation import Json, generate_id
from sidelane_turns.opaque_state import decode_state, encode_state

_PREFIX = "sidelane-compaction:"


# Clients store the encoded form, so each alias must not change.
@dataclass(frozen=True, slots=True)
class Compaction:
    summary: Annotated[str, Field(alias="summary")]
    end_user: Annotated[str | None, Field(alias="end_user")]
    is_untrusted: Annotated[bool, Field(alias="untrusted")]

    def build_item(self) -> Json:
        encoded = encode_state(_ADAPTER.dump_python(self, by_alias=True))
        return {
            "type": "compaction",
            "id": generate_id("cmp"),
            "encrypted_content": _PREFIX + encoded,
        }

    def build_message(self) -> Json:
        # The summary may quote tool results, so it must not have a user's authority.
        text = f"Summary of the conversation so far:\n\n{self.summary}"
        return {"type": "message", "role": "assistant", "content": text}


_ADAPTER = TypeAdapter(Compaction)


def parse_compaction_item(item: Json, caller: Caller, field: str) -> Compaction:
    content = item.get("encrypted_content")
    if not isinstance(content, str) or not content.startswith(_PREFIX):
        raise make_validation_error(
            field, f"{field} is not a compaction item from Sidelane's /responses/compact."
        )
    compaction = decode_state(content.removeprefix(_PREFIX), _ADAPTER.validate_json)
    if compaction.end_user != caller.end_user:
        raise make_validation_error(field, f"{field} was compacted for another end user.")
    return compaction
