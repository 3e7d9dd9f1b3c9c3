"""The helpers that send an HTTP request."""

import re

from sidelane_core.masking import Masker
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.compiler import compile_expression
from sidelane_forms.expressions.helpers.base import BaseHelpers, to_text_or_empty
from sidelane_forms.expressions.lookup_protocol import Credential, HttpResponse
from sidelane_forms.expressions.secret_flow import SecretFlowGuard
from sidelane_forms.expressions.sorting import sort_rows
from sidelane_forms.js_values import UNDEFINED, JsonValue, is_truthy, parse_json, to_json, to_text

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_CREDENTIAL_REFERENCE = re.compile(r"(base64|username|password)\(([^)]+)\)")
_MATCH_ALL = compile_expression(
    """const regex = new RegExp($(regex), $(flags));
    const matches = regex.global ? [...$(page).matchAll(regex)] : [regex.exec($(page))];
    matches.filter(Boolean)
      .map(m => ({fullMatch: m[0], groups: m.slice(1), namedGroups: {...m.groups}}))
    """,
    local=True,
)


class RestHelpers(BaseHelpers):
    async def request_with_basic_auth(
        self,
        method: JsonValue,
        url: JsonValue,
        body: JsonValue,
        credential: JsonValue,
        jq: JsonValue,
        order: JsonValue,
    ) -> JsonValue:
        return await self._call_rest_api(
            method, url, body, await self._build_basic_auth_headers(credential), jq, order
        )

    async def request_with_token(
        self,
        method: JsonValue,
        url: JsonValue,
        body: JsonValue,
        token: JsonValue,
        jq: JsonValue,
        order: JsonValue,
        _has_big_int: JsonValue,
        prefix: JsonValue,
    ) -> JsonValue:
        self.guard.sent_secrets.add(to_text_or_empty(token))
        header = f"{'Bearer' if prefix is None else prefix} {to_text_or_empty(token)}".strip()
        return await self._call_rest_api(
            method, url, body, {"Authorization": header} if token else {}, jq, order
        )

    async def request_with_stored_token(
        self,
        method: JsonValue,
        url: JsonValue,
        body: JsonValue,
        credential: JsonValue,
        jq: JsonValue,
        order: JsonValue,
        _has_big_int: JsonValue,
        prefix: JsonValue,
    ) -> JsonValue:
        token = (await self._use_credential(credential)).password
        return await self.request_with_token(method, url, body, token, jq, order, None, prefix)

    async def request_with_headers(
        self,
        method: JsonValue,
        url: JsonValue,
        body: JsonValue,
        headers: JsonValue,
        jq: JsonValue,
        order: JsonValue,
        _has_big_int: JsonValue,
        raw: JsonValue,
    ) -> JsonValue:
        header_templates = headers if isinstance(headers, dict) else {}
        rendered = {
            name: await self._render_header(to_text(value))
            for name, value in header_templates.items()
        }
        return await self._call_rest_api(method, url, body, rendered, jq, order, raw=bool(raw))

    async def parse_html(
        self, url: JsonValue, regex: JsonValue, flags: JsonValue, credential: JsonValue
    ) -> JsonValue:
        page = (
            await self._send_request(
                "get", url, None, await self._build_basic_auth_headers(credential)
            )
        ).text
        arguments = [to_text_or_empty(regex), "g" if flags is None else flags, page, page]
        return await self.evaluator.evaluate(_MATCH_ALL, arguments, SecretFlowGuard())

    async def _use_credential(self, name: JsonValue) -> Credential:
        credential = await self.evaluator.find_credential(to_text_or_empty(name))
        self.guard.sent_secrets.update((credential.password, credential.basic_token))
        self.guard.used_credentials.append(credential)
        return credential

    async def _build_basic_auth_headers(self, name: JsonValue) -> dict[str, str]:
        return (
            {"Authorization": f"Basic {(await self._use_credential(name)).basic_token}"}
            if name
            else {}
        )

    async def _render_header(self, text: str) -> str:
        rendered, *rest = _CREDENTIAL_REFERENCE.split(text)
        for part, name, suffix in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            credential = await self._use_credential(name)
            parts = {"base64": credential.basic_token, "username": credential.user}
            rendered += parts.get(part, credential.password) + suffix
        return rendered

    async def _send_request(
        self, method: JsonValue, url: JsonValue, body: JsonValue, headers: dict[str, str]
    ) -> HttpResponse:
        http_method = to_text_or_empty(method).upper()
        if http_method not in _METHODS:
            raise EvaluationError(f"the method must be one of {', '.join(_METHODS).lower()}")
        content = None
        if is_truthy(body) and http_method != "GET":
            content = body if isinstance(body, str) else to_json(body)
            if "content-type" not in map(str.lower, headers):
                is_json = content.lstrip().startswith(("{", "["))
                content_type = (
                    "application/json" if is_json else "application/x-www-form-urlencoded"
                )
                headers = headers | {"Content-Type": content_type}
        url = to_text_or_empty(url)
        self.guard.check_destination(url, [url, *headers.values(), content or ""])
        response: HttpResponse = await self.run_lookup(
            self.lookups.send_http, http_method, url, headers, content
        )
        # If the response contains a secret that was sent, mask it wherever the result appears.
        masker = Masker(sent_secrets := self.guard.sent_secrets - {""})
        if masker and masker.mask_json(list(response)) != list(response):
            self.guard.secrets.update(sent_secrets)
        return response

    async def _call_rest_api(
        self,
        method: JsonValue,
        url: JsonValue,
        body: JsonValue,
        headers: dict[str, str],
        jq: JsonValue,
        order: JsonValue,
        *,
        raw: bool = False,
    ) -> JsonValue:
        response = await self._send_request(method, url, body, headers)
        try:
            data = parse_json(response.text)
        except ValueError, RecursionError:
            data = response.text
        data = await self.apply_jq_filter(data, jq)
        self.guard.record_result([data, response.headers] if raw else data, to_text_or_empty(url))
        if order:
            data = sort_rows(data, order)
        if raw:
            return {
                "data": None if data is UNDEFINED else data,
                "response_headers": response.headers,
            }
        return data
