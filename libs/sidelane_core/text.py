"""The text form of a JSON value."""

from pydantic_core import to_json


def to_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value).decode()
