"""The helpers for jq, files, DNS, SSH, credentials and the operator's functions."""

from collections.abc import Awaitable, Callable

from sidelane_forms.expressions.compiler import compile_expression
from sidelane_forms.expressions.helpers.base import BaseHelpers, to_text_or_empty
from sidelane_forms.expressions.secret_flow import SecretFlowGuard
from sidelane_forms.expressions.sorting import sort_rows
from sidelane_forms.js_values import UNDEFINED, JsonValue

_FILTER_PATHS = compile_expression(
    "$(entries).filter(entry => new RegExp($(regex)).test(entry.path))", local=True
)


class DataHelpers(BaseHelpers):
    async def run_jq(self, value: JsonValue, jq: JsonValue) -> JsonValue:
        return await self.apply_jq_filter(value, jq) if jq else UNDEFINED

    async def sort_array(self, rows: JsonValue, order: JsonValue) -> JsonValue:
        return sort_rows(rows, order or "")

    async def read_yaml(self, path: JsonValue, jq: JsonValue) -> JsonValue:
        return await self._run_filtered_lookup(jq, self.lookups.read_yaml, to_text_or_empty(path))

    async def read_json(self, path: JsonValue, jq: JsonValue) -> JsonValue:
        return await self._run_filtered_lookup(jq, self.lookups.read_json, to_text_or_empty(path))

    async def list_directory(self, path: JsonValue, options: JsonValue) -> JsonValue:
        options = options if isinstance(options, dict) else {}
        recursive = bool(options.get("recursive"))
        entries = await self.run_lookup(
            self.lookups.list_directory, to_text_or_empty(path), recursive
        )
        if regex := options.get("regex"):
            entries = await self.evaluator.evaluate(
                _FILTER_PATHS, [entries, regex], SecretFlowGuard()
            )
        return entries if options.get("metadata") else [entry["path"] for entry in entries]

    async def resolve_dns(self, host: JsonValue, record_type: JsonValue) -> JsonValue:
        return await self.run_lookup(
            self.lookups.resolve_dns,
            to_text_or_empty(host),
            to_text_or_empty(record_type).upper() or "A",
        )

    async def run_ssh(
        self, user: JsonValue, host: JsonValue, command: JsonValue, jq: JsonValue
    ) -> JsonValue:
        return await self._run_filtered_lookup(
            jq, self.lookups.run_ssh, *map(to_text_or_empty, (user, host, command))
        )

    async def get_credential(self, name: JsonValue, fallback: JsonValue) -> JsonValue:
        credential = await self.evaluator.find_credential(
            to_text_or_empty(name), to_text_or_empty(fallback)
        )
        self.guard.track_credential(credential)
        return credential.to_record()

    async def call_custom_function(self, name: str, arguments: list[JsonValue]) -> JsonValue:
        return await self._run_filtered_lookup(
            None, self.lookups.call_custom_function, name, arguments
        )

    async def _run_filtered_lookup(
        self, jq: JsonValue, lookup: Callable[..., Awaitable[JsonValue]], *arguments: JsonValue
    ) -> JsonValue:
        result = await self.apply_jq_filter(await self.run_lookup(lookup, *arguments), jq)
        self.guard.record_result(result)
        return result
