"""Parses `NAME=VALUE` arguments. No error quotes an entry, which may be a mistyped secret."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import typer

from sidelane_cli.errors import CommandError


def parse_pairs(entries: Sequence[str], label: str) -> dict[str, str]:
    values = {}
    for number, entry in enumerate(entries, 1):
        name, equals, value = entry.partition("=")
        if not (name and equals):
            raise CommandError(f"Write {label} {number} as NAME=VALUE.")
        if name in values:
            raise CommandError(f"{name} is given twice.")
        values[name] = value
    return values


def collect_variables(
    entries: Sequence[str] | None, from_env: Sequence[str] | None
) -> dict[str, str]:
    values = parse_pairs([entry for entry in entries or () if "=" in entry], "--var")
    for name, variable in parse_pairs(from_env or (), "--var-env").items():
        if not os.environ.get(variable):
            raise CommandError(
                f"The environment variable for {name} is not set. Give its name, without a $."
            )
        values[name] = os.environ[variable]
    for name in entries or ():
        if "=" not in name:
            values[name] = typer.prompt(name, hide_input=True, err=True)
    return values


def coerce_values(texts: Mapping[str, str], properties: Mapping[str, Any]) -> dict[str, Any]:
    """Coerce `texts` by their schemas in `properties`, so that a string `007` stays a string."""
    return {name: _coerce_value(text, properties.get(name, {})) for name, text in texts.items()}


def _coerce_value(text: str, schema: object) -> Any:
    if _accepts_string(schema, text):
        return text
    with suppress(ValueError):
        return json.loads(text, parse_constant=str)
    return text


def _accepts_string(schema: object, text: str) -> bool:
    if not isinstance(schema, dict):
        return True
    if "enum" in schema:
        return text in schema["enum"]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(_accepts_string(choice, text) for choice in choices)
    return "$ref" not in schema and "string" in schema.get("type", "string")
