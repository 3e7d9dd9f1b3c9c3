"""`$(name.path)` placeholders. A text is split once, so an inserted value is never scanned."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from sidelane_forms.js_values import SENTINELS, UNDEFINED, JsonValue, to_text

PLACEHOLDER = re.compile(r"""\$\(([^()'"`\n]+)\)""")
PARENT = "__parent__"
USER = "__user__"


@dataclass(frozen=True, slots=True)
class Reference:
    text: str
    root: str
    path: tuple[str, ...]

    @property
    def is_deep(self) -> bool:
        """True if the reference is more than `field.column`."""
        return len(self.path) > 1 or "[" in self.text


Template = tuple[str | Reference, ...]
Reader = Callable[[Reference], JsonValue]


def parse_reference(text: str) -> Reference:
    root, *path = re.findall(r"[^.\[\]]+", text.strip()) or [text]
    return Reference(text, root, tuple(path))


@lru_cache(maxsize=4096)
def parse_template(text: str) -> Template:
    segments = PLACEHOLDER.split(text)
    return tuple(
        parse_reference(segment) if index % 2 else segment
        for index, segment in enumerate(segments)
        if segment
    )


def find_references(text: JsonValue) -> list[Reference]:
    parts = parse_template(text) if isinstance(text, str) else ()
    return [part for part in parts if isinstance(part, Reference)]


def render_template(text: str, read: Reader) -> str:
    return "".join(
        part if isinstance(part, str) else to_text(read(part)) for part in parse_template(text)
    )


def get_at_path(value: JsonValue, path: tuple[str, ...]) -> JsonValue:
    for key in path:
        if isinstance(value, dict):
            value = value.get(key, UNDEFINED)
        elif isinstance(value, list) and key == "length":
            value = len(value)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return UNDEFINED
    return value


def select_column(value: JsonValue, column: str) -> JsonValue:
    """Return `column` of a record or of each record in `value`, or else the first column."""
    if isinstance(value, list):
        return [cell for item in value if (cell := select_column(item, column)) is not UNDEFINED]
    if isinstance(value, dict) and column != "*":
        return value[column] if column in value else next(iter(value.values()), UNDEFINED)
    return UNDEFINED if value in SENTINELS else value
