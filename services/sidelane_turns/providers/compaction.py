"""A provider's summary of a long conversation, which travels as hidden reasoning."""

from pydantic import TypeAdapter

from sidelane_turns.conversation import Json
from sidelane_turns.opaque_state import decode_state, encode_state
from sidelane_turns.reasoning_signatures import SignatureOrigin, tag_signature, untag_signature

_ITEM_ADAPTER = TypeAdapter(Json)


def build_compaction_signature(origin: SignatureOrigin, item: Json) -> str:
    return tag_signature(origin, encode_state(item))


def parse_compaction_signature(origin: SignatureOrigin, signature: str | None) -> Json | None:
    if (encoded := untag_signature(origin, signature)) is None:
        return None
    # A client supplies `signature`, and must not be able to send another type of item with it.
    return decode_state(encoded, _ITEM_ADAPTER.validate_json) | {"type": "compaction"}
