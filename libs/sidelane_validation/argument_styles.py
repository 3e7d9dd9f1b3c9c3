"""Serializes a list or an object argument where a request has only text: a URL, header or form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_core.text import to_text

ArgumentStyle = Literal["comma", "space", "tab", "pipe", "json", "brackets", "exploded", "file"]

_DELIMITERS = {"comma": ",", "space": " ", "tab": "\t", "pipe": "|"}
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
# Each entry repeats the keys of its ancestors, so the total can be quadratic in the argument.
_MAX_EXPANDED_NAME_CHARS = 4 * 1024**2
_MAX_NAME_SEGMENTS = 32


class ArgumentOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    style: ArgumentStyle | None = Field(None, description="How a list or an object is serialized.")
    default: Any = Field(None, description="Sent if the argument is absent or null.")
    omit_null: StrictBool = Field(False, description="Treat null as an absent argument.")
    content_type: str | None = Field(
        None, pattern=r"^[ -~]+$", description="The Content-Type of its multipart part."
    )

    @property
    def is_expanded(self) -> bool:
        return self.style in ("brackets", "exploded")


NO_OPTIONS = ArgumentOptions()


def make_argument_error(argument: str, reason: str) -> ServiceError:
    message = f"The argument {argument} {reason}."
    return ServiceError("invalid_arguments", message, f"arguments.{argument}")


def apply_argument_options(
    arguments: Mapping[str, Any], options_by_name: Mapping[str, ArgumentOptions]
) -> dict[str, Any]:
    """Copy `arguments`, with defaults added and with the delimited and `json` styles as text."""
    result = dict(arguments)
    for name, options in options_by_name.items():
        value = options.default if result.get(name) is None else result[name]
        if value is None:
            if options.omit_null:
                result.pop(name, None)
            continue
        if options.style == "json":
            value = to_json(value).decode()
        elif options.style in _DELIMITERS and isinstance(value, list | dict):
            items = chain.from_iterable(value.items()) if isinstance(value, dict) else value
            value = _DELIMITERS[options.style].join(map(to_text, items))
        result[name] = value
    return result


class EntryExpander:
    """Expands an argument to several query or form entries, whose names the model chooses.

    A server that receives a name twice usually reads the last value. An expanded entry therefore
    cannot have, in any spelling, a name whose value the template sets.
    """

    def __init__(self, fixed_names: Iterable[str], variable_names: Iterable[str]) -> None:
        self._fixed_paths = set(map(_split_name, fixed_names))
        self._variable_paths = set(map(_split_name, variable_names))
        self._ancestor_paths = set(chain.from_iterable(map(_iter_prefixes, self._fixed_paths)))

    def expand_argument(
        self, entry_name: str, argument: str, value: Any, options: ArgumentOptions
    ) -> Iterator[tuple[str, Any]]:
        is_exploded = options.style == "exploded"
        if is_exploded and not isinstance(value, dict):
            yield entry_name, value
            return
        entries = value.items() if is_exploded else _iter_bracket_entries(entry_name, value)
        name_chars = 0
        for name, item in entries:
            name_chars += len(name) * (max(len(item), 1) if isinstance(item, list) else 1)
            path = _split_name(name)
            if name_chars > _MAX_EXPANDED_NAME_CHARS or len(path) > _MAX_NAME_SEGMENTS:
                reason = (
                    f"expands to more than {_MAX_EXPANDED_NAME_CHARS} characters of names "
                    f"or {_MAX_NAME_SEGMENTS} levels"
                )
                raise make_argument_error(argument, reason)
            if (
                path in self._ancestor_paths
                or not self._fixed_paths.isdisjoint(_iter_prefixes(path))
                or (is_exploded and path[:1] in self._variable_paths)
            ):
                raise make_argument_error(argument, "has a key that the connector sets itself")
            if item is not None:
                yield name, item


def _iter_bracket_entries(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_bracket_entries(f"{name}[{key}]", item)
    elif isinstance(value, list):
        # Without an index, a server cannot tell where one object of a list ends.
        is_indexed = any(isinstance(item, dict | list) for item in value)
        for index, item in enumerate(value):
            suffix = f"[{index}]" if is_indexed else "[]"
            yield from _iter_bracket_entries(name.removesuffix("[]") + suffix, item)
    else:
        yield name, value


def _split_name(name: str) -> tuple[str, ...]:
    """Split `a[b]` into segments, without the case and punctuation that some servers ignore."""
    segments = (_NON_ALPHANUMERIC.sub("", part).casefold() for part in re.split(r"[\[\]]", name))
    return tuple(filter(None, segments))


def _iter_prefixes(path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return (path[:length] for length in range(1, len(path) + 1))
