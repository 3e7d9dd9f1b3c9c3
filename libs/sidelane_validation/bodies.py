"""Request body templates: JSON, a form, a file or text, depending on the Content-Type."""

import html
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import to_json

from sidelane_core.errors import make_validation_error
from sidelane_validation.argument_styles import NO_OPTIONS, ArgumentOptions, EntryExpander
from sidelane_validation.escaping import EscapedTemplate, compile_graphql_query, compile_json_lines
from sidelane_validation.multipart import (
    MULTIPART_MEDIA_TYPE,
    FormPart,
    decode_file,
    encode_multipart,
)
from sidelane_validation.templates import (
    ABSENT,
    TemplateCompiler,
    TemplateValues,
    get_sole_argument,
    get_sole_placeholder,
    render_json,
    render_text,
)
from sidelane_validation.urls import encode_entries, percent_encode

FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
FORM_MEDIA_TYPES = (FORM_MEDIA_TYPE, MULTIPART_MEDIA_TYPE)
_JSON_LINES_SUFFIXES = ("ndjson", "jsonl", "jsonlines", "json-seq")


class RenderedBody(NamedTuple):
    content: bytes
    # Replaces the declared Content-Type.
    content_type: str | None = None


@dataclass(frozen=True)
class BodyTemplate:
    media_type: str
    # None if the body consists of the arguments that no placeholder uses.
    compiled: Any
    # The body or its `query` entry, if it is GraphQL with placeholders, or JSON lines.
    escaped_template: EscapedTemplate | None
    argument_options: Mapping[str, ArgumentOptions]

    @property
    def fixed_names(self) -> list[str]:
        """The top-level fields whose value is not just an argument."""
        fields = self.compiled if isinstance(self.compiled, dict) else {}
        return [name for name, template in fields.items() if not _get_argument(template)]

    def render_body(
        self, values: TemplateValues, unbound_arguments: Mapping[str, Any], expander: EntryExpander
    ) -> RenderedBody | None:
        if isinstance(self.compiled, tuple):
            argument = _get_argument(self.compiled) or ""
            options = self.argument_options.get(argument, NO_OPTIONS)
            if options.style == "file" or (
                options.is_expanded and self.media_type in FORM_MEDIA_TYPES
            ):
                return self._render_argument(argument, values["argument"].get(argument), expander)
            if not _is_json(self.media_type):
                if self.escaped_template:
                    return RenderedBody(self.escaped_template.render_text(values).encode())
                escape = self._select_escape_function()
                return RenderedBody(render_text(self.compiled, values, escape).encode())
        body = unbound_arguments if self.compiled is None else render_json(self.compiled, values)
        if body is ABSENT:
            return None
        if self.escaped_template:
            body = {**body, "query": self.escaped_template.render_text(values)}
        if self.media_type in FORM_MEDIA_TYPES:
            return self._encode_form(self._iter_form_parts(body, expander))
        return RenderedBody(to_json(body))

    def _render_argument(
        self, argument: str, value: Any, expander: EntryExpander
    ) -> RenderedBody | None:
        """Render a body that is one file, or one object with all the fields of a form."""
        if value is None:
            return None
        if self.argument_options[argument].style == "file":
            file = decode_file(argument, value)
            return RenderedBody(file.content, file.content_type)
        return self._encode_form(self._iter_field_parts(argument, argument, value, expander))

    def _iter_form_parts(
        self, fields: Mapping[str, Any], expander: EntryExpander
    ) -> Iterator[FormPart]:
        for name, value in fields.items():
            argument = name if self.compiled is None else _get_argument(self.compiled[name])
            # In a form-encoded body a plain null is `name=`, with which many APIs clear a field.
            style = self.argument_options.get(argument or "", NO_OPTIONS).style
            is_plain = self.media_type == FORM_MEDIA_TYPE and style is None
            if argument is None or value is not None or is_plain:
                yield from self._iter_field_parts(name, argument or "", value, expander)

    def _iter_field_parts(
        self, name: str, argument: str, value: Any, expander: EntryExpander
    ) -> Iterator[FormPart]:
        options = self.argument_options.get(argument, NO_OPTIONS)
        is_file = options.style == "file" and self.media_type == MULTIPART_MEDIA_TYPE
        for entry_name, entry_value in (
            expander.expand_argument(name, argument, value, options)
            if options.is_expanded
            else [(name, value)]
        ):
            for item in entry_value if isinstance(entry_value, list) else (entry_value,):
                content = decode_file(argument, item) if is_file else item
                yield FormPart(entry_name, content, options.content_type)

    def _encode_form(self, parts: Iterator[FormPart]) -> RenderedBody:
        if self.media_type == MULTIPART_MEDIA_TYPE:
            return RenderedBody(*encode_multipart(parts))
        entries = ((part.name, [part.value]) for part in parts)
        return RenderedBody("&".join(encode_entries(entries)).encode())

    def _select_escape_function(self) -> Callable[[str], str]:
        if self.media_type == FORM_MEDIA_TYPE:
            return percent_encode
        # A body that is a single placeholder is a complete document, so it is not escaped.
        is_markup = self.media_type.endswith(("xml", "html")) and not get_sole_placeholder(
            self.compiled
        )
        return html.escape if is_markup else str


def compile_body(
    body: Any,
    content_type: str,
    compiler: TemplateCompiler,
    argument_options: Mapping[str, ArgumentOptions],
) -> BodyTemplate:
    media_type = content_type.partition(";")[0].strip().lower()
    compiled = compiler.compile_json(body, "request")
    if media_type == MULTIPART_MEDIA_TYPE:
        options = argument_options.get(_get_argument(compiled) or "", NO_OPTIONS)
        if not isinstance(body, dict | None) and not options.is_expanded:
            raise make_validation_error("request", "A multipart body must be an object.")
    elif media_type.startswith("multipart/"):
        message = f"The only supported multipart type is {MULTIPART_MEDIA_TYPE}."
        raise make_validation_error("request", message)
    elif _is_json(media_type):
        if isinstance(body, str) and not get_sole_placeholder(compiled):
            message = "Write a JSON body as JSON, not as a string; for text, set a Content-Type."
            raise make_validation_error("request", message)
    elif media_type == FORM_MEDIA_TYPE:
        if not isinstance(body, str | dict | None):
            raise make_validation_error(
                "request", "A form-encoded body must be an object or a string."
            )
    elif not isinstance(body, str) and not accepts_json(media_type):
        raise make_validation_error("request", "With this Content-Type, the body must be a string.")
    if media_type.endswith(_JSON_LINES_SUFFIXES):
        return BodyTemplate(media_type, compiled, compile_json_lines(compiled), argument_options)
    query = compiled if media_type == "application/graphql" else None
    if isinstance(body, dict) and isinstance(body.get("query"), str):
        query = compiled["query"]
    escaped_template = compile_graphql_query(query) if query else None
    return BodyTemplate(media_type, compiled, escaped_template, argument_options)


def accepts_json(media_type: str) -> bool:
    """Return whether `media_type` is one JSON value, as `application/x-amz-json-1.1` is."""
    return "json" in media_type and not media_type.endswith(_JSON_LINES_SUFFIXES)


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def _get_argument(compiled: Any) -> str | None:
    return get_sole_argument(compiled) if isinstance(compiled, tuple) else None
