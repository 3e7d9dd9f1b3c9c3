"""The production lookups. Drivers are imported on first use, to keep startup fast."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sidelane_egress import EgressClient, EgressError, EgressRequest, EgressResponse
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.lookup_protocol import (
    LOOKUP_TIMEOUT_SECONDS,
    Credential,
    HttpResponse,
)
from sidelane_forms.js_values import JsonObject, JsonValue
from sidelane_forms.lookups.files import FileReader
from sidelane_forms.lookups.functions import call_function
from sidelane_protocols.http_body import decode_body
lazy from sidelane_forms.lookups.mongo import run_mongo
lazy from sidelane_forms.lookups.network import resolve_name, run_over_ssh
lazy from sidelane_forms.lookups.sql import run_sql

CredentialFinder = Callable[[str], Awaitable[Credential | None]]

# Queries have a dedicated thread pool, so slow databases cannot block file reads.
_database_threads = ThreadPoolExecutor(32, "forms-query")


class DefaultLookups:
    def __init__(
        self, egress: EgressClient, credentials: CredentialFinder, directories: Sequence[Path]
    ) -> None:
        """The first of `directories` is the forms directory."""
        self._egress = egress
        self._credentials = credentials
        self._directories = directories
        self._files = FileReader(directories)

    async def find_credential(self, name: str) -> Credential | None:
        return await self._credentials(name)

    async def send_http(
        self, method: str, url: str, headers: dict[str, str], body: str | None
    ) -> HttpResponse:
        content = None if body is None else body.encode()
        try:
            response = await self._egress.fetch_response(
                EgressRequest(method, url, list(headers.items()), content),
                timeout=LOOKUP_TIMEOUT_SECONDS,
            )
        except EgressError as error:
            raise EvaluationError(error.message) from None
        if response.status >= 400:
            raise EvaluationError(f"the server responded with status {response.status}")
        return HttpResponse(_decode_response(response), response.headers)

    async def run_query(
        self, database: Credential, text: str, values: Mapping[str, JsonValue]
    ) -> list[JsonObject]:
        if database.db_type == "mongodb":
            return await run_mongo(database, text, values)

        def run_query() -> list[JsonObject]:
            return run_sql(database, text, values)

        return await asyncio.get_running_loop().run_in_executor(_database_threads, run_query)

    async def read_yaml(self, path: str) -> JsonValue:
        return await asyncio.to_thread(self._files.read_file, path, as_yaml=True)

    async def read_json(self, path: str) -> JsonValue:
        return await asyncio.to_thread(self._files.read_file, path, as_yaml=False)

    async def list_directory(self, path: str, recursive: bool) -> list[JsonObject]:
        return await asyncio.to_thread(self._files.list_entries, path, recursive)

    async def resolve_dns(self, host: str, record_type: str) -> list[JsonValue]:
        return await resolve_name(host, record_type)

    async def run_ssh(self, user: str, host: str, command: str) -> list[str]:
        return await run_over_ssh(user, host, command)

    async def call_custom_function(self, name: str, arguments: list[JsonValue]) -> JsonValue:
        return await call_function(self._directories[0] / "functions.py", name, arguments)


def _decode_response(response: EgressResponse) -> str:
    text = decode_body(response.body, response.charset)
    if text is None:
        raise EvaluationError("the server's response is in an unknown character set")
    return text
