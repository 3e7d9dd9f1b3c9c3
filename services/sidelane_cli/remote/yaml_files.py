"""Reads YAML and JSON with line numbers, and writes YAML that round-trips."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sidelane_cli.errors import CommandError
from sidelane_core.yaml_hints import UNQUOTED_PLACEHOLDER
from sidelane_core.yaml_parser import MAX_BYTES, YamlDocument, YamlError, parse_yaml

STDIN = Path("-")

NodePath = Sequence[str | int]

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


@dataclass(frozen=True, repr=False)
class YamlFile:
    name: str
    _parsed: YamlDocument
    _lines: list[str]

    @property
    def documents(self) -> list[Any]:
        return list(self._parsed.value)

    def get_location(self, path: NodePath) -> str:
        """Return `FILE:LINE` for `path`, which starts with the document index."""
        return f"{self.name}:{self._parsed.find_line(path)}"

    def is_unquoted_placeholder(self, path: NodePath, node: dict[str, Any]) -> bool:
        if list(node.values()) != [None]:
            return False
        (name,) = node
        line_number = self._parsed.find_line([*path, name])
        return name in UNQUOTED_PLACEHOLDER.findall(
            "".join(self._lines[line_number - 1 : line_number])
        )


def read_file(path: Path) -> YamlFile:
    name = "<stdin>" if path == STDIN else str(path)
    try:
        with sys.stdin.buffer if path == STDIN else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}.") from None
    source = _convert_json_to_yaml(data)
    lines = [] if source else data.decode(json.detect_encoding(data), "replace").splitlines()
    try:
        return YamlFile(name, parse_yaml(source or data, multi_document=True), lines)
    except YamlError as error:
        raise CommandError(f"{name}:{error.line}: {error.message}.") from None


def _convert_json_to_yaml(data: bytes) -> str | None:
    """Return JSON `data` as YAML, or None. Some string escapes differ, such as surrogate pairs."""
    try:
        text = data.decode(json.detect_encoding(data))
        json.loads(text)
    except ValueError, RecursionError:
        return None
    return _JSON_STRING.sub(_escape_for_yaml, text)


def _escape_for_yaml(string: re.Match[str]) -> str:
    escaped = json.loads(string[0]).encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"'


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_string)
# PyYAML quotes strings that YAML 1.1 parses as numbers. YAML 1.2 adds 1e3, 089 and 0o7.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\.?[0-9][0-9oeE.+-]*$"), list("-+.0123456789")
)


def to_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
