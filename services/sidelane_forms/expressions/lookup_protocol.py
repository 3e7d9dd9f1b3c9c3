"""The interface for all I/O that resolving a form may perform."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sidelane_forms.js_values import JsonObject, JsonValue

# The timeout of one lookup.
LOOKUP_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Credential:
    name: str
    user: str = ""
    password: str = field(default="", repr=False)
    host: str = ""
    port: int | None = None
    db_type: str = ""
    db_name: str = ""
    secure: bool = False

    @property
    def basic_token(self) -> str:
        return b64encode(f"{self.user}:{self.password}".encode()).decode()

    def describe_connection_failure(self, cause: str) -> str:
        message = f"the database of credential '{self.name}' {cause}"
        if self.secure:
            message += ", or has no TLS certificate that verifies (secure: false skips that check)"
        return message

    def to_record(self) -> JsonObject:
        """Return the credential for an expression or a playbook, including the password."""
        record = dict(vars(self))
        if self.db_type or self.db_name:
            return record | {"is_database": True}
        return {key: record[key] for key in ("name", "user", "password", "host", "port")}


class DatabaseRef(Protocol):
    """A credential's name, and the database type that overrides the credential's own."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str | None: ...


class HttpResponse(NamedTuple):
    text: str
    headers: dict[str, str]


class Lookups(Protocol):
    """A method that fails raises `EvaluationError`, whose message contains no value or secret."""

    async def find_credential(self, name: str) -> Credential | None: ...

    async def send_http(
        self, method: str, url: str, headers: dict[str, str], body: str | None
    ) -> HttpResponse: ...

    async def run_query(
        self, database: Credential, text: str, values: Mapping[str, JsonValue]
    ) -> list[JsonObject]:
        """Run the query `text`. `values` has one entry for each of its placeholders."""

    async def read_yaml(self, path: str) -> JsonValue: ...

    async def read_json(self, path: str) -> JsonValue: ...

    async def list_directory(self, path: str, recursive: bool) -> list[JsonObject]: ...

    async def resolve_dns(self, host: str, kind: str) -> list[JsonValue]: ...

    async def run_ssh(self, user: str, host: str, command: str) -> list[str]: ...

    async def call_custom_function(self, name: str, arguments: list[JsonValue]) -> JsonValue: ...
