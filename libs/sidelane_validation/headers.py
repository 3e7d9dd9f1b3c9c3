"""Validation, compilation and rendering of header templates."""

from collections.abc import Collection, Mapping

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.sensitive_values import Scalar
from sidelane_core.text import to_text
from sidelane_validation.locations import HTTP_TOKEN, find_location_error
from sidelane_validation.templates import (
    Template,
    TemplateCompiler,
    TemplateValues,
    get_sole_argument,
    render_text,
)

# Each entry: the name, the value's template, and the argument's name if it is the entire value.
HeaderTemplates = tuple[tuple[str, Template, str | None], ...]

_RESERVED_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "cookie",
        "expect",
        "host",
        "keep-alive",
        "last-event-id",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def check_header_name(name: str, field: str) -> None:
    if not HTTP_TOKEN.fullmatch(name):
        raise make_validation_error(
            field, "A header's name contains a character that HTTP does not allow."
        )
    if name.lower() in _RESERVED_HEADERS or name.lower().startswith("mcp-"):
        raise make_validation_error(field, f"The header {name} is reserved, and cannot be set.")


def compile_headers(
    headers: Mapping[str, Scalar],
    compiler: TemplateCompiler,
    field: str,
    reserved_names: Collection[str],
) -> HeaderTemplates:
    """Compile `headers`. `reserved_names` are the lower-case names set by auth or the protocol."""
    compiled = []
    for name, value in headers.items():
        check_header_name(compiler.require_literal(name, "a header's name", field), field)
        if name.lower() in reserved_names:
            raise make_validation_error(
                field, f"The header {name} cannot be set: auth or the protocol sets it."
            )
        text = to_text(value).strip(" \t")
        if reason := find_location_error(text, ["header"], required=False):
            raise make_validation_error(field, f"The value of {name} {reason}.")
        template = compiler.compile_text(text, "header")
        compiled.append((name, template, get_sole_argument(template)))
    if len({name.lower() for name in headers}) < len(headers):
        raise make_validation_error(field, "Two headers differ only in letter case.")
    return tuple(compiled)


def render_headers(headers: HeaderTemplates, values: TemplateValues) -> list[tuple[str, str]]:
    rendered = []
    for name, template, argument in headers:
        if argument and values["argument"].get(argument) is None:
            continue
        text = render_text(template, values).strip()
        # A stored secret is not decrypted when an edit moves it to a header, so validate it here.
        if reason := find_location_error(text, ["header"], required=False):
            raise ServiceError(
                "invalid_request", f"The value of {name} {reason}.", "install_values"
            )
        rendered.append((name, text))
    return rendered
