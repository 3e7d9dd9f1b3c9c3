"""An API connector: one HTTP request, declared as a template."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote_plus

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from sidelane_core.errors import ErrorDetail, ServiceError, make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Scalar
from sidelane_core.text import to_text
from sidelane_validation.argument_styles import (
    NO_OPTIONS,
    ArgumentOptions,
    EntryExpander,
    apply_argument_options,
    make_argument_error,
)
from sidelane_validation.auth import get_reserved_headers, get_token_origins
from sidelane_validation.bodies import compile_body
from sidelane_validation.headers import compile_headers, render_headers
from sidelane_validation.import_source import ImportSource
from sidelane_validation.locations import find_location_error
from sidelane_validation.parameters import NO_PARAMETERS, Parameters, Schema
from sidelane_validation.response_headers import (
    DEFAULT_RESPONSE_HEADERS,
    HeaderName,
    check_response_headers,
)
from sidelane_validation.result_options import MaxResultChars, ResultFilter
from sidelane_validation.template_lint import (
    describe_optional_variable,
    describe_undeclared_placeholder,
    find_undeclared_placeholders,
    mentions_graphql,
)
from sidelane_validation.templates import TemplateCompiler, TemplateValues, find_optional_variables
from sidelane_validation.upstream import UpstreamDeclaration
from sidelane_validation.urls import compile_url, parse_origin

HttpMethod = Annotated[
    Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "QUERY"],
    BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method),
]

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY")
_BODY_METHODS = ("POST", "PUT", "PATCH", "QUERY")
_UNDECLARED_REMEDY = "Declare the argument in parameters, or write {@name} for a call variable."


class RequestTemplate(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    method: HttpMethod = "GET"
    query: dict[str, Scalar] = {}
    headers: dict[str, Scalar] = {}
    body: Any = None


class ApiConnector(UpstreamDeclaration):
    collection = "api_connectors"
    id_prefix = "con"
    tool_prefix = "api"

    http_url: str
    parameters: Schema = NO_PARAMETERS
    request: RequestTemplate = RequestTemplate()
    argument_options: dict[str, ArgumentOptions] = {}
    imported_from: ImportSource | None = None
    response_headers: list[HeaderName] = Field(
        list(DEFAULT_RESPONSE_HEADERS), max_length=32, description="These join the result."
    )
    result_filter: ResultFilter = None
    max_result_chars: MaxResultChars = None
    read_only: StrictBool | None = Field(None, description="By default, from the method.")
    destructive: StrictBool | None = Field(None, description="By default, from the method.")
    idempotent: StrictBool | None = Field(None, description="By default, from the method.")

    @property
    def is_read_only(self) -> bool:
        if self.read_only is not None:
            return self.read_only
        return self.request.method in _SAFE_METHODS and not self.destructive

    @property
    def is_destructive(self) -> bool | None:
        """None if unknown: a POST may add data, or may merge or delete it."""
        if self.destructive is not None:
            return self.destructive
        if self.is_read_only:
            return False
        return True if self.request.method in ("PUT", "PATCH", "DELETE") else None

    @property
    def is_idempotent(self) -> bool:
        if self.idempotent is not None:
            return self.idempotent
        return self.is_read_only or self.request.method in ("PUT", "DELETE")

    @cached_property
    def compiled(self) -> CompiledRequest:
        return CompiledRequest(self)

    def check_rules(self, limits: Limits) -> None:
        super().check_rules(limits)
        check_response_headers(self.response_headers)
        if self.read_only and self.destructive:
            raise make_validation_error(
                "destructive", "destructive and read_only cannot both be true."
            )
        Parameters(self.parameters).check_schema()
        self.compiled.compiler.check_placeholders(limits)
        for name in self.argument_options.keys() - set(self.compiled.parameters.names):
            message = f"argument_options has an entry for {name}, which is not in parameters."
            raise make_validation_error("argument_options", message)

    def get_origins(self) -> Sequence[str]:
        return parse_origin(self.compiled.url.origin, "http_url"), *get_token_origins(self.auth)

    def find_template_errors(self) -> list[ErrorDetail]:
        """Report each string that is exactly `{name}` with no such argument, except in GraphQL."""
        query, body = self.request.query, self.request.body
        if mentions_graphql(self.http_url):
            query = _omit_graphql_query(query)
        if self.compiled.media_type == "application/graphql":
            body = None
        templates = {
            "request.query": query,
            "request.headers": self.request.headers,
            "request.body": _omit_graphql_query(body),
        }
        arguments = set(self.compiled.parameters.names)
        return [
            describe_undeclared_placeholder("request", location, name, _UNDECLARED_REMEDY)
            for location, value in templates.items()
            for name in find_undeclared_placeholders(value, arguments)
        ]

    def find_warnings(self) -> list[str]:
        compiled, body = self.compiled, self.request.body
        query_values = (template for _, template, _ in compiled.url.query)
        warnings = [
            describe_optional_variable(name, "sends an empty query value")
            for name in find_optional_variables(
                query_values, compiled.compiler.build_requirements()
            )
        ]
        # `{"query": "{name}"}` is valid GraphQL, but may be a misspelt placeholder in a search.
        query = body.get("query") if isinstance(body, dict) else None
        if isinstance(query, str) and not mentions_graphql(self.http_url):
            warnings += (
                f"{{{name}}} in request.body.query is sent as a literal GraphQL query. "
                f"If it is an argument, declare {name} in parameters."
                for name in find_undeclared_placeholders(query, compiled.parameters.names)
            )
        return warnings


def _omit_graphql_query(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("query"), str):
        return value | {"query": None}
    return value


class RenderedRequest(NamedTuple):
    url: str
    headers: list[tuple[str, str]]
    body: bytes | None

    def __repr__(self) -> str:
        return "FilledRequest()"


class CompiledRequest:
    def __init__(self, connector: ApiConnector) -> None:
        request = connector.request
        self.parameters = Parameters(connector.parameters)
        self.compiler = compiler = TemplateCompiler(
            connector.install_values, connector.call_variables, self.parameters.names
        )
        with _locate_request_errors("request.query"):
            self.url = compile_url(connector.http_url, compiler, "http_url", request.query)
        with _locate_request_errors("request.headers"):
            self._headers = compile_headers(
                request.headers, compiler, "request", get_reserved_headers(connector.auth)
            )
        declared_headers = {name.lower(): to_text(value) for name, value in request.headers.items()}
        self._sets_content_type = "content-type" in declared_headers
        content_type = declared_headers.get("content-type", "application/json")
        has_no_body = request.body == "" and not self._sets_content_type
        if request.body is not None and request.method in ("GET", "HEAD"):
            raise make_validation_error(
                "request", f"A {request.method} request cannot have a body."
            )
        self._has_unbound_in_query = has_no_body or request.method not in _BODY_METHODS
        self._body = None
        self._options = options = connector.argument_options
        if not has_no_body and (request.body is not None or not self._has_unbound_in_query):
            compiler.require_literal(content_type, "Content-Type", "request")
            self._body = compile_body(request.body, content_type, compiler, options)
        # Many servers treat query names as case-insensitive.
        reserved_names = {name.casefold() for name in self.url.query_names}
        self._unbound_names = [
            name
            for name in self.parameters.names
            if name not in compiler.locations["argument"] and name.casefold() not in reserved_names
        ]
        query_entries = [
            (unquote_plus(prefix.removesuffix("=")), argument)
            for prefix, _, argument in self.url.query
        ]
        self._expander = EntryExpander(
            [name for name, argument in query_entries if argument is None]
            + (self._body.fixed_names if self._body else []),
            connector.call_variables.properties,
        )
        if self._has_unbound_in_query:
            query_entries += ((name, name) for name in self._unbound_names)
        self._expanded_query = [
            (name, argument)
            for name, argument in query_entries
            if argument and options.get(argument, NO_OPTIONS).is_expanded
        ]

    @property
    def media_type(self) -> str | None:
        return self._body.media_type if self._body else None

    def render_request(self, values: TemplateValues) -> RenderedRequest:
        if self._options:
            values = {**values, "argument": self._apply_options(values["argument"])}
        arguments = values["argument"]
        unbound_arguments = {
            name: arguments[name] for name in self._unbound_names if name in arguments
        }
        headers = render_headers(self._headers, values)
        url = self._render_url(values, unbound_arguments if self._has_unbound_in_query else {})
        body = (
            self._body.render_body(values, unbound_arguments, self._expander)
            if self._body
            else None
        )
        if body is None:
            return RenderedRequest(url, headers, None)
        if body.content_type or not self._sets_content_type:
            headers = [header for header in headers if header[0].lower() != "content-type"]
            headers.append(("Content-Type", body.content_type or "application/json"))
        return RenderedRequest(url, headers, body.content)

    def _apply_options(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = apply_argument_options(arguments, self._options)
        # The pipeline validated each list as JSON text, which is never empty.
        for name in self._options.keys() & arguments.keys():
            locations = self.compiler.locations["argument"].get(name, ())
            text = to_text(arguments[name]) if set(locations) - {"body", "query"} else ""
            if reason := find_location_error(text, locations, required="segment" in locations):
                raise make_argument_error(name, reason)
        return arguments

    def _render_url(self, values: TemplateValues, unbound_arguments: Mapping[str, Any]) -> str:
        entries = [entry for entry in unbound_arguments.items() if entry[1] is not None]
        if self._expanded_query:
            arguments = values["argument"]
            expanded = dict.fromkeys(argument for _, argument in self._expanded_query)
            values = {**values, "argument": {**arguments, **expanded}}
            entries = [entry for entry in entries if entry[0] not in expanded]
            for name, argument in self._expanded_query:
                if (value := arguments.get(argument)) is not None:
                    options = self._options[argument]
                    entries += self._expander.expand_argument(name, argument, value, options)
        return self.url.render_url(values, entries)


@contextmanager
def _locate_request_errors(path: str) -> Iterator[None]:
    """Set `path` on an error whose field is `request`."""
    try:
        yield
    except ServiceError as error:
        if error.field == "request":
            error.path = error.path or path
        raise
