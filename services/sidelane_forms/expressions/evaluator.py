"""Evaluates the expressions and queries of one request."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from sidelane_forms.errors import EvaluationError, MissingValueError
from sidelane_forms.expressions.compiler import Expression, Segments
from sidelane_forms.expressions.helpers import HELPERS, AllHelpers
from sidelane_forms.expressions.jq_paths import apply_leading_paths
from sidelane_forms.expressions.lookup_protocol import (
    LOOKUP_TIMEOUT_SECONDS,
    Credential,
    DatabaseRef,
    Lookups,
)
from sidelane_forms.expressions.sandbox import SandboxSession
from sidelane_forms.expressions.secret_flow import SecretFlowGuard
from sidelane_forms.js_values import UNDEFINED, JsonValue, to_json, to_text

_MAX_HELPER_CALLS = 100
_MAX_CONCURRENT_LOOKUPS = 32
_JQ_NOW = re.compile(r"(?<![.$])\bnow\b")


def read_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class Evaluator:
    def __init__(
        self, session: SandboxSession, lookups: Lookups, clock_ms: int | None = None
    ) -> None:
        self._clock_ms = read_clock_ms() if clock_ms is None else clock_ms
        self.session = session
        self.lookups = lookups
        self._lookup_tasks: dict[str, asyncio.Task[JsonValue]] = {}
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_LOOKUPS)

    async def evaluate(
        self,
        expression: Expression,
        arguments: list[JsonValue],
        guard: SecretFlowGuard,
        unset_indexes: Sequence[int] = (),
    ) -> JsonValue:
        """Evaluate `expression` with `arguments`.

        A placeholder in `unset_indexes` raises an error only when it is read, so a branch that is
        not executed may reference a hidden field.
        """
        helpers = AllHelpers(self, guard)
        if expression.simple_terms is not None and not unset_indexes:
            terms = [_join_segments(segments, arguments) for segments in expression.simple_terms]
            if not expression.helper:
                return terms[0]
            if expression.helper in HELPERS or expression.helper.startswith("fnc."):
                return await helpers.call_helper(expression.helper, terms)
        values = [_box_value(argument) for argument in arguments]
        helper_results: list[list[JsonValue]] = []
        while len(helper_results) <= _MAX_HELPER_CALLS:
            request = {
                "local": expression.local,
                "values": values,
                "helperResults": helper_results,
                "unset": list(unset_indexes),
                "clockMs": self._clock_ms,
            }
            result = await self.session.submit_job("script", expression.source, request)
            if "unset" in result:
                raise MissingValueError(expression.placeholders[result["unset"]].reference.text)
            if "helper" not in result:
                return result.get("value", UNDEFINED)
            helper_results.append(
                _box_value(await helpers.call_helper(result["helper"], result["args"]))
            )
        raise EvaluationError(f"an expression may call at most {_MAX_HELPER_CALLS} helpers")

    async def run_query(
        self, databases: Sequence[DatabaseRef], text: str, values: Mapping[str, JsonValue]
    ) -> JsonValue:
        async def fetch_rows(database: DatabaseRef) -> JsonValue:
            credential = await self.find_credential(database.name)
            credential = replace(credential, db_type=database.type or credential.db_type or "mysql")
            return await self.lookups.run_query(credential, text, values)

        cache_key = [text, [to_text(value) for value in values.values()]]
        tasks = [
            self.start_lookup(
                ["query", database.name, database.type, cache_key], fetch_rows, database
            )
            for database in databases
        ]
        if len(tasks) == 1:
            return await tasks[0]
        return [row for task in tasks for row in await task]

    async def find_credential(self, *names: str) -> Credential:
        for name in names:
            if name and (credential := await self.lookups.find_credential(name)):
                return credential
        raise EvaluationError("there is no such credential", " or ".join(filter(None, names)))

    async def run_jq(self, value: JsonValue, text: str) -> JsonValue:
        value, text = apply_leading_paths(None if value is UNDEFINED else value, text)
        # jq normalizes numbers, so they are still passed through it.
        if text == "." and isinstance(value, str | bool | None):
            return value
        if _JQ_NOW.search(text):
            text = f"def now: {self._clock_ms / 1000}; {text}"
        results = await self.session.submit_job("jq", text, value)
        return results if len(results) > 1 else results[0] if results else ""

    async def test_regex(self, pattern: str, text: str) -> bool | None:
        """Return whether `pattern` matches `text`, or None if `pattern` is invalid."""
        matched: bool | None = await self.session.submit_job("test", pattern, text)
        return matched

    def start_lookup(
        self,
        cache_key: JsonValue,
        lookup: Callable[..., Awaitable[JsonValue]],
        *arguments: JsonValue,
    ) -> asyncio.Task[JsonValue]:
        """Start `lookup`, or return this request's existing task for the same `cache_key`."""

        async def run_lookup() -> JsonValue:
            try:
                async with self._semaphore, asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                    return await lookup(*arguments)
            except TimeoutError:
                raise EvaluationError(
                    f"a lookup took more than {LOOKUP_TIMEOUT_SECONDS} s"
                ) from None

        key = to_json(cache_key)
        if key not in self._lookup_tasks:
            self._lookup_tasks[key] = asyncio.create_task(run_lookup())
        return self._lookup_tasks[key]

    async def close(self) -> None:
        for task in self._lookup_tasks.values():
            task.cancel()
        await asyncio.gather(*self._lookup_tasks.values(), return_exceptions=True)


def _join_segments(segments: Segments, arguments: list[JsonValue]) -> JsonValue:
    if len(segments) == 1 and isinstance(segments[0], int):
        return arguments[segments[0]]
    return "".join(p if isinstance(p, str) else to_text(arguments[p]) for p in segments)


def _box_value(value: JsonValue) -> list[JsonValue]:
    return [] if value is UNDEFINED else [value]
