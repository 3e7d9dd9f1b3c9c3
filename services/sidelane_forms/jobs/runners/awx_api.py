"""Requests to version 2 of AWX's REST API."""

import json
from contextlib import suppress
from urllib.parse import urlencode

from sidelane_egress import EgressClient, EgressRequest
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.lookup_protocol import Credential
from sidelane_forms.js_values import JsonObject

_REQUEST_TIMEOUT_SECONDS = 30
# AWX's default MAX_PAGE_SIZE.
PAGE_SIZE = 200


class AwxUnavailableError(FormError):
    """AWX returned no usable response. The error may be transient."""


class AwxClient:
    def __init__(self, egress: EgressClient, credential: Credential) -> None:
        self._egress = egress
        url = (
            credential.host.rstrip("/")
            if "://" in credential.host
            else f"https://{credential.host}"
        )
        url += f":{credential.port}" if credential.port and "://" not in credential.host else ""
        self._base_url = url if url.endswith("/v2") else f"{url}/api/v2"
        authorization = (
            f"Basic {credential.basic_token}"
            if credential.user
            else f"Bearer {credential.password}"
        )
        self._headers = [("Authorization", authorization), ("Content-Type", "application/json")]

    async def send_request(
        self, path: str, body: JsonObject | None = None, **query: object
    ) -> JsonObject:
        url = f"{self._base_url}/{path}/" + (f"?{urlencode(query)}" if query else "")
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        request = EgressRequest(method, url, self._headers, data)
        response = await self._egress.fetch_response(request, timeout=_REQUEST_TIMEOUT_SECONDS)
        if response.status >= 300:
            response_text = response.body.decode(errors="replace")
            error_class = (
                AwxUnavailableError
                if response.status >= 500 or response.status == 429
                else FormError
            )
            raise error_class(
                "internal_error", f"AWX returned HTTP {response.status} for {path}: {response_text}"
            )
        with suppress(ValueError):
            if isinstance(response_body := json.loads(response.body or b"{}"), dict):
                return response_body
        raise AwxUnavailableError("internal_error", f"AWX did not return a JSON object for {path}.")

    async def list_all(self, path: str) -> list[JsonObject]:
        results: list[JsonObject] = []
        page_number = 1
        while True:
            page = await self.send_request(
                path, order_by="id", page=page_number, page_size=PAGE_SIZE
            )
            results += page["results"]
            if not (page["results"] and page.get("next")):
                return results
            page_number += 1

    async def find_by_name(self, collection: str, name: str) -> JsonObject | None:
        matches: list[JsonObject] = (await self.send_request(collection, name=name)).get(
            "results", []
        )
        if len(matches) > 1:
            raise FormError("not_found", f"AWX has {len(matches)} {collection} named '{name}'.")
        return matches[0] if matches else None

    async def get_by_name(self, collection: str, name: str) -> JsonObject:
        if resource := await self.find_by_name(collection, name):
            return resource
        raise FormError("not_found", f"AWX has 0 {collection} named '{name}'.")

    async def resolve_ids(self, collection: str, names: list[str]) -> list[int]:
        return [(await self.get_by_name(collection, name))["id"] for name in names if name]
