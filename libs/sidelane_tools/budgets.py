"""Enforces the daily budgets of a key or an issuer, and of each of its end users."""

import asyncio
import math
from collections.abc import Container
from time import time
from typing import NamedTuple, Self

from pymongo.errors import PyMongoError

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_runtime.budget_counters import SECONDS_PER_DAY, BudgetCounters, CounterKey
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.lifecycle import Runtime

_FLUSH_INTERVAL_SECONDS = 1


class _Budget(NamedTuple):
    counter: CounterKey
    # The path of the policy object that sets the limits.
    path: str
    call_limit: int | None
    token_limit: int | None


class BudgetEnforcer:
    def __init__(self, runtime: Runtime, counters: BudgetCounters) -> None:
        self._tasks = runtime.tasks
        self._counters = counters

    @classmethod
    async def start(cls, runtime: Runtime) -> Self:
        counters = BudgetCounters(runtime.store)
        await counters.create_indexes()
        runtime.tasks.spawn_periodic(_FLUSH_INTERVAL_SECONDS, counters.flush_calls)
        runtime.after_drain.append(counters.flush_calls)
        return cls(runtime, counters)

    async def reserve_call(self, caller: Caller) -> list[CounterKey]:
        """Count one call, or raise `budget_exceeded`. Return the counters, for `release_call`."""
        reserved: list[CounterKey] = []
        try:
            for counter, path, call_limit, _ in _list_budgets(caller):
                if call_limit is None:
                    continue
                if not await self._counters.reserve_call(counter, call_limit):
                    raise _make_exceeded_error(f"{path}.calls_per_day", call_limit)
                reserved.append(counter)
        except BaseException as error:
            self.release_call(reserved)
            if isinstance(error, PyMongoError):
                raise to_service_error(error) from None
            raise
        return reserved

    def release_call(self, reserved: list[CounterKey]) -> None:
        for counter in reserved:
            self._counters.release_call(counter)

    async def check_remaining(self, caller: Caller, units: Container[str]) -> None:
        """Raise if `caller` has none left of one of `units`, "calls" or "tokens". Count nothing."""
        calls, tokens = "calls" in units, "tokens" in units
        budgets = [
            budget
            for budget in _list_budgets(caller)
            if (calls and budget.call_limit) or (tokens and budget.token_limit)
        ]
        if not budgets:
            return
        counts = await self._counters.read_counts([budget.counter for budget in budgets])
        for budget, (call_count, token_count) in zip(budgets, counts, strict=True):
            if tokens and budget.token_limit and token_count >= budget.token_limit:
                raise _make_exceeded_error(f"{budget.path}.tokens_per_day", budget.token_limit)
            if calls and budget.call_limit and call_count >= budget.call_limit:
                raise _make_exceeded_error(f"{budget.path}.calls_per_day", budget.call_limit)

    async def record_tokens(self, caller: Caller, token_count: int) -> None:
        """Add `token_count`. The write completes even if the calling task is cancelled."""
        counters = [budget.counter for budget in _list_budgets(caller) if budget.token_limit]
        if counters and token_count:
            await asyncio.wait(
                [self._tasks.spawn(self._counters.add_tokens(counters, token_count))]
            )


def _list_budgets(caller: Caller) -> list[_Budget]:
    """List the end user's budget first, so that an exhausted one does not touch the key's."""
    if (limits := caller.daily_limits) is None:
        return []
    day = int(time() // SECONDS_PER_DAY)
    # Requests without an end user share one budget, or omitting the header would lift the limit.
    end_user_counter = CounterKey(caller.org, f"{caller.key}/{caller.end_user or ''}", day)
    return [
        _Budget(
            end_user_counter, "policy.per_end_user", limits.end_user_calls, limits.end_user_tokens
        ),
        _Budget(CounterKey(caller.org, caller.key, day), "policy", limits.calls, limits.tokens),
    ]


def _make_exceeded_error(setting: str, limit: int) -> ServiceError:
    message = f"The budget {setting} ({limit}) is exhausted. It resets at 00:00 UTC."
    retry_after = math.ceil(SECONDS_PER_DAY - time() % SECONDS_PER_DAY)
    return ServiceError("budget_exceeded", message, retry_after=retry_after)
