"""Escapes placeholder values in a GraphQL query or in JSON lines, to prevent injection."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic_core import to_json

from sidelane_core.text import to_text
from sidelane_validation.templates import Placeholder, Template, TemplateValues

ValueSerializer = Callable[[object], str]

_GRAPHQL_START = re.compile(r"(?:\s|#.*\n)*(?:\{|(?:query|mutation|subscription|fragment)\b)")
_PUNCTUATORS = re.compile(r'\\.|["{}[\]#\n]')
_UNQUOTED_TOKEN = re.compile(r"[\w.+-]+", re.ASCII)


@dataclass(frozen=True)
class EscapedTemplate:
    parts: tuple[str | tuple[Placeholder, ValueSerializer], ...]

    def render_text(self, values: TemplateValues) -> str:
        return "".join(
            part if isinstance(part, str) else part[1](values[part[0].source].get(part[0].name))
            for part in self.parts
        )


def compile_graphql_query(template: Template) -> EscapedTemplate | None:
    """Return None if `template` is not a GraphQL query or has no placeholders."""
    if len(template) > 1 and isinstance(template[0], str) and _GRAPHQL_START.match(template[0]):
        return EscapedTemplate(tuple(_attach_serializers(template, _encode_graphql_literal)))
    return None


def compile_json_lines(template: Template) -> EscapedTemplate:
    return EscapedTemplate(tuple(_attach_serializers(template, _encode_json_literal)))


def _attach_serializers(
    template: Template, encode_literal: ValueSerializer
) -> Iterator[str | tuple[Placeholder, ValueSerializer]]:
    depth, in_string, in_comment = 0, False, False
    for part in template:
        if isinstance(part, str):
            for punctuator in _PUNCTUATORS.findall(part):
                if in_comment or (punctuator == "#" and not in_string):
                    in_comment = punctuator != "\n"
                    continue
                in_string ^= punctuator == '"'
                depth += 0 if in_string else (punctuator in ("{", "[")) - (punctuator in ("}", "]"))
            yield part
        elif in_comment or in_string:
            yield part, _encode_string_content
        else:
            yield part, to_text if depth <= 0 or part.source == "install" else encode_literal


def _encode_string_content(value: object) -> str:
    return to_json(to_text(value)).decode()[1:-1]


def _encode_json_literal(value: object) -> str:
    return to_json(value).decode()


def _encode_graphql_literal(value: object) -> str:
    """Encode `value` as JSON, but leave a name or a number unquoted, so that enums work."""
    return (
        value
        if isinstance(value, str) and _UNQUOTED_TOKEN.fullmatch(value)
        else _encode_json_literal(value)
    )
