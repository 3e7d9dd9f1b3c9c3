"""URL templates. The origin is constant; placeholders occur only in the path and query values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.sensitive_values import Scalar
from sidelane_core.text import to_text
from sidelane_validation.locations import DOT_SEGMENT, ParameterLocation
from sidelane_validation.templates import (
    Template,
    TemplateCompiler,
    TemplateValues,
    get_sole_argument,
    get_sole_placeholder,
    render_text,
)

_URL_PARTS = re.compile(r"([^/?#]*(?://[^/?#]*)?)([^?#]*)(?:\?([^#]*))?(?:#(.*))?", re.DOTALL)
_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+")
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*")
# Literal text is unchanged, except for characters that are invalid in a URL.
_quote_literal = partial(quote, safe="%/:@!$&'()*+,;=?[]")


def percent_encode(text: str) -> str:
    return text if _UNRESERVED.fullmatch(text) else quote(text, safe="")


def parse_origin(url: str, field: str) -> str:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise make_validation_error(field, "The URL's host or port is not valid.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise make_validation_error(
            field, "The URL must begin with http:// or https:// and a host."
        )
    if "@" in parts.netloc:
        raise make_validation_error(
            field, "The URL cannot contain a user name or password; put them in auth."
        )
    if not _HOST.fullmatch(parts.hostname) or port == 0 or not url.isprintable():
        raise make_validation_error(
            field, "The URL contains a character or a port that a URL cannot have."
        )
    return f"{parts.scheme}://{parts.hostname}:{port or (443 if parts.scheme == 'https' else 80)}"


def encode_entries(entries: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """Yield `name=value` for a query or a form. A list value repeats its name."""
    for name, value in entries:
        for item in value if isinstance(value, list) else (value,):
            yield f"{percent_encode(name)}={percent_encode(to_text(item))}"


@dataclass(frozen=True)
class UrlTemplate:
    origin: str
    path: Template
    # Each entry: the prefix up to and including "=", the value's template, and the argument's name
    # if it is the entire value.
    query: tuple[tuple[str, Template, str | None], ...]

    @property
    def query_names(self) -> set[str]:
        return {unquote_plus(prefix.removesuffix("=")) for prefix, *_ in self.query}

    def render_url(
        self, values: TemplateValues, extra_entries: Iterable[tuple[str, Any]] = ()
    ) -> str:
        path = render_text(self.path, values, percent_encode)
        # Individually valid values can still concatenate to a dot segment.
        if ("." in path or "%" in path) and DOT_SEGMENT.search(unquote(path)):
            message = "The values would put a . or .. segment in the path of the URL."
            raise ServiceError("invalid_arguments", message, "arguments")
        entries = []
        for prefix, template, argument in self.query:
            if argument is None:
                entries.append(prefix + render_text(template, values, percent_encode))
            elif (value := values["argument"].get(argument)) is not None:
                for item in value if isinstance(value, list) else (value,):
                    entries.append(prefix + percent_encode(to_text(item)))
        if extra_entries:
            entries += encode_entries(extra_entries)
        query = "&".join(entries)
        return f"{self.origin}{path}?{query}" if query else self.origin + path


def compile_url(
    url: str, compiler: TemplateCompiler, field: str, query: Mapping[str, Scalar] | None = None
) -> UrlTemplate:
    """Compile `url`, whose query is already encoded. `query` has further, unencoded entries."""
    parts = _URL_PARTS.fullmatch(url.strip())
    assert parts, "every text matches"
    origin, path, url_query, fragment = parts.groups("")
    parse_origin(compiler.require_literal(origin, "the URL's scheme, host or port", field), field)
    compiler.require_literal(fragment, "the URL's fragment", field)

    def compile_part(text: str, location: ParameterLocation) -> Template:
        template = compiler.compile_text(text, location)
        if any(isinstance(part, str) and set(part) & {"{", "}"} for part in template):
            raise make_validation_error(
                field, "The URL contains braces that are not a declared argument or value."
            )
        return tuple(_quote_literal(part) if isinstance(part, str) else part for part in template)

    path_parts: list[Any] = []
    for segment in path.split("/")[1:]:
        if unquote(segment) in (".", ".."):
            raise make_validation_error(field, "The URL's path cannot contain a . or .. segment.")
        path_parts += (
            "/",
            *compile_part(
                segment, "segment" if get_sole_placeholder(compiler.split_text(segment)) else "path"
            ),
        )
    entries = []
    for entry in filter(None, url_query.split("&")):
        name, equals, value = entry.partition("=")
        prefix = compile_part(compiler.require_literal(name, "a key", field) + equals, "query")
        entries.append(("".join(map(str, prefix)), compile_part(value, "query")))
    for name, text in (query or {}).items():
        template = compiler.compile_text(to_text(text), "query")
        encoded = tuple(percent_encode(p) if isinstance(p, str) else p for p in template)
        entries.append(
            (percent_encode(compiler.require_literal(name, "a key", "request")) + "=", encoded)
        )
    query_templates = tuple((prefix, value, get_sole_argument(value)) for prefix, value in entries)
    return UrlTemplate(origin, _merge_literals(path_parts), query_templates)


def _merge_literals(parts: Iterable[Any]) -> Template:
    merged: list[Any] = []
    for part in parts:
        if merged and isinstance(part, str) and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return tuple(merged)
