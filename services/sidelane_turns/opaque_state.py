"""Encodes state as a string that a client returns unchanged. It is neither secret nor trusted."""

import base64
from collections.abc import Callable

from pydantic_core import to_json

from sidelane_core.errors import make_validation_error


def encode_state(state: object) -> str:
    """Use only letters, digits, `_` and `-`, which are valid in a tool call id."""
    return base64.urlsafe_b64encode(to_json(state, by_alias=True)).rstrip(b"=").decode()


def decode_state[State](encoded: str, parse_json: Callable[[bytes], State]) -> State:
    try:
        return parse_json(base64.urlsafe_b64decode(f"{encoded}=="))
    except ValueError:
        message = "The opaque state of an earlier response is corrupt. Send it back unchanged."
        raise make_validation_error("input", message) from None
