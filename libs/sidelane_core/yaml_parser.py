"""YAML 1.2 as JSON values, built from libyaml's events.

PyYAML's own constructor follows YAML 1.1, where `no` is false and `1:30` is 90. Building from
events also rejects an alias bomb or excessive nesting before any code traverses the value.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from sidelane_core.yaml_hints import add_syntax_hint

Json = Any
Record = dict[str, Any]

MAX_DEPTH = 64
MAX_BYTES = 16 * 1024 * 1024
# The maximum number of characters that alias expansion may add to a document.
MAX_ALIAS_EXPANSION_CHARS = 4_000_000

_LITERALS: Record = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,300})|(?P<based>0o[0-7]{1,300}|0x[0-9a-fA-F]{1,300})"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
# The header of a block scalar, up to a tab that starts its content. libyaml rejects that tab.
_LEADING_TAB = re.compile(rb"([|>][+-]?+ *+(?:\r?\n *+)++(?<= ))\t")
# A Unicode noncharacter, which is reserved for internal use.
_TAB_SUBSTITUTE = "\ufdd0"


class YamlError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line = line
        self.message = message


@dataclass
class YamlDocument:
    value: Json = None
    lines: dict[tuple[int, str | int], int] = field(default_factory=dict)

    def find_line(self, path: Sequence[str | int]) -> int:
        """Return the line number of the deepest existing segment of `path`."""
        line, node = 1, self.value
        for segment in path:
            if (id(node), segment) not in self.lines:
                break
            line, node = self.lines[id(node), segment], node[segment]
        return line


def parse_yaml(source: bytes | str, *, multi_document: bool = False) -> YamlDocument:
    """Parse `source`. In multi-document mode, the value is the list of non-empty documents."""
    if len(source) > MAX_BYTES:
        raise YamlError(1, f"the text is larger than {MAX_BYTES // 2**20} MB")
    data = source.encode(errors="replace") if isinstance(source, str) else source
    try:
        return _build_document(data, multi_document)
    except yaml.MarkedYAMLError as error:
        # libyaml detects a key without a colon only on a later line.
        is_unterminated = "simple key" in (error.context or "") or "quoted" in (error.context or "")
        mark = error.context_mark if is_unterminated else error.problem_mark
        reason = " ".join(filter(None, (error.problem, error.context)))
        if "cannot start any token" in reason:
            reason = "a tab, a ``` fence, or an unquoted value that starts with @, % or `"
        line = mark.line + 1 if mark else 1
        raise YamlError(line, add_syntax_hint(f"invalid YAML: {reason}", data, line)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise YamlError(line, f"not readable as UTF-8 text: {error.reason}") from None


def _build_document(data: bytes, multi_document: bool) -> YamlDocument:
    try:
        return _DocumentBuilder(yaml.parse(data, yaml.CSafeLoader)).build(multi_document)
    except yaml.scanner.ScannerError as error:
        substitute = _TAB_SUBSTITUTE.encode()
        if "block scalar" not in (error.context or "") or substitute in data:
            raise
        # PyYAML's pure-Python scanner accepts the tab, but is ten times slower.
        events = yaml.parse(_LEADING_TAB.sub(rb"\1" + substitute, data), yaml.CSafeLoader)
        return _DocumentBuilder(_restore_tabs(events, error)).build(multi_document)


def _restore_tabs(events: Iterator[yaml.Event], error: yaml.YAMLError) -> Iterator[yaml.Event]:
    """Undo the substitution. Raise `error` if a substituted tab is not in a block scalar."""
    for event in events:
        if isinstance(event, yaml.ScalarEvent) and _TAB_SUBSTITUTE in event.value:
            if event.style not in ("|", ">"):
                raise error
            event.value = event.value.replace(_TAB_SUBSTITUTE, "\t")
        yield event


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _parse_scalar(event: yaml.ScalarEvent) -> Json:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if text in _LITERALS:
        return _LITERALS[text]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    if number.lastgroup:
        return int(text, 10 if number.lastgroup == "decimal" else 0)
    return float(text) if math.isfinite(float(text)) else text


class _DocumentBuilder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._document = YamlDocument()
        self._anchors: dict[str, tuple[Json, int, int]] = {}  # with its size and height
        self._size = 0
        self._alias_size = 0
        self._max_depth = 0

    def build(self, several: bool) -> YamlDocument:
        values: list[Json] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._build_node(next(self._events), 0)
                if value is None:
                    continue
                if values and not several:
                    raise YamlError(
                        _get_line_number(event), "a second YAML document starts here; use a list"
                    )
                self._document.lines[id(values), len(values)] = _get_line_number(event)
                values.append(value)
        self._document.value = values if several else next(iter(values), None)
        return self._document

    def _build_node(self, event: yaml.Event, depth: int) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        initial_size, sibling_depth, self._max_depth = self._size, self._max_depth, 0
        self._track_depth(event, depth)
        self._size += 8
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _parse_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(depth + 1)
        else:
            value = self._build_mapping(depth + 1)
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            self._anchors[event.anchor] = value, self._size - initial_size, self._max_depth - depth
        self._max_depth = max(self._max_depth, sibling_depth)
        return value

    def _track_depth(self, event: yaml.Event, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise YamlError(_get_line_number(event), f"nested more than {MAX_DEPTH} levels deep")
        self._max_depth = max(self._max_depth, depth)

    def _resolve_alias(self, event: yaml.AliasEvent, depth: int) -> Json:
        if event.anchor not in self._anchors:
            raise YamlError(
                _get_line_number(event), f"the alias *{event.anchor} has no anchor before it"
            )
        value, size, height = self._anchors[event.anchor]
        self._track_depth(event, depth + height)
        self._size += size
        self._alias_size += size
        if self._alias_size > MAX_ALIAS_EXPANSION_CHARS:
            raise YamlError(_get_line_number(event), "aliases expand to more than 4 MB")
        return value

    def _build_sequence(self, depth: int) -> list[Json]:
        items: list[Json] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._document.lines[id(items), len(items)] = _get_line_number(event)
            items.append(self._build_node(event, depth))
        return items

    def _build_mapping(self, depth: int) -> Record:
        record: Record = {}
        seen_keys = set()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise YamlError(
                    _get_line_number(event), "a key must be text; quote a value that starts with {"
                )
            self._build_node(event, depth)
            key, value = event.value, self._build_node(next(self._events), depth)
            if key in seen_keys:
                raise YamlError(_get_line_number(event), f"the key '{key}' appears twice")
            seen_keys.add(key)
            if key == "<<" and not event.style:
                _apply_merge_key(record, value, _get_line_number(event))
            else:
                record[key] = value
                self._document.lines[id(record), key] = _get_line_number(event)
        return record


def _apply_merge_key(record: Record, sources: Json, line: int) -> None:
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise YamlError(line, "<< takes a mapping or a list of mappings")
        for key, value in source.items():
            record.setdefault(key, value)
