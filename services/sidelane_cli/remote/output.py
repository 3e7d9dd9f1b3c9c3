"""Human-readable and JSON output."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import typer

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MAX_CELL_CHARS = 60
# Fields common to all events, or relevant only to a tracing system.
_OMITTED_EVENT_FIELDS = {
    "event_id",
    "type",
    "time",
    "trace_id",
    "span_id",
    "parent_span_id",
    "key",
    "id",
}


def escape_control_characters(text: str) -> str:
    """Escape control characters in untrusted `text`, which a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_message(text: str, colour: str | None = None, *, to_stderr: bool = False) -> None:
    """Print `text` with control characters escaped, to standard output or standard error."""
    typer.secho(escape_control_characters(text), fg=colour, err=to_stderr)


def print_data(text: str) -> None:
    """Print `text` verbatim, or with control characters escaped if the output is a terminal."""
    print(escape_control_characters(text) if sys.stdout.isatty() else text, flush=True)


def print_json(value: object, indent: int | None = 2) -> None:
    print_data(json.dumps(value, indent=indent, ensure_ascii=False))


def print_table(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `rows`. Only descriptions are truncated, because a partial name or id is unusable."""
    lines = [[name.upper() for name in columns]]
    lines += [
        [_format_cell(row.get(name), name == "description") for name in columns] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def format_event(event: Mapping[str, Any]) -> str:
    details = (
        f"{name}={_format_cell(value)}"
        for name, value in event.items()
        if name not in _OMITTED_EVENT_FIELDS and value not in (None, [])
    )
    return f"{event['time'][:23]}Z  {event['type']:<19}  {' '.join(details)}"


def _format_cell(value: object, truncate: bool = False) -> str:
    if isinstance(value, list):
        value = ",".join(map(_format_cell, value))
    elif isinstance(value, dict | bool):
        value = json.dumps(value)
    text = "-" if value in (None, "") else escape_control_characters(" ".join(str(value).split()))
    return f"{text[: _MAX_CELL_CHARS - 3]}..." if truncate and len(text) > _MAX_CELL_CHARS else text
