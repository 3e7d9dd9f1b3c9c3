"""Records a script's tool calls, so that a paused script resumes without repeating any.

A sandbox cannot outlive its request. A resumed script therefore runs again from its first line,
and each call that had finished returns its recorded outcome.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypedDict

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_tools.approvals.binding import hash_json
from sidelane_tools.approvals.client import ApprovalClient
from sidelane_tools.approvals.continuations import MAX_STATE_BYTES, Continuation
from sidelane_tools.approvals.errors import get_pending_approval_id

# A new call waits this long for the next recorded call before the replay counts as diverged.
_REPLAY_TIMEOUT_SECONDS = 3
DIVERGENCE_MESSAGE = (
    "After the approval it did not make the same calls as before, so it was stopped. "
    "It was edited meanwhile, or depends on the time or on randomness."
)


class JournalState(TypedDict):
    """Each dictionary is keyed by a call's hash and its index among identical calls."""

    # The output of `ToolResult.to_wire`.
    results: dict[str, str]
    # The code, message and extensions of each call that raised.
    errors: dict[str, tuple[Any, str, dict[str, str]]]
    approvals: dict[str, str]


class CallJournal:
    def __init__(
        self, continuation: Continuation, approvals: ApprovalClient, stop_script: Callable[[], None]
    ) -> None:
        self._continuation = continuation
        self._approvals = approvals
        self._stop_script = stop_script
        state = continuation.state or JournalState(results={}, errors={}, approvals={})
        self._state: JournalState = state
        self._unreplayed_keys = {*state["results"], *state["errors"]}
        self._replay_finished = asyncio.Event()
        self._call_counts = Counter[str]()
        self._running_count = 0
        self._result_bytes = 0
        # The first approval that this execution waits for.
        self.approval_id: str | None = None
        self.has_diverged = False

    @property
    def is_stopping(self) -> bool:
        return self.has_diverged or (self.approval_id is not None and not self._running_count)

    def get_state(self) -> JournalState | None:
        """Return None if the results were too large to keep."""
        return self._state if self._result_bytes <= MAX_STATE_BYTES else None

    async def run_call(
        self,
        tool: str,
        arguments: dict[str, Any],
        invoke: Callable[[Caller], Awaitable[ToolResult]],
    ) -> ToolResult:
        """Replay the call, or make it with `invoke`. A held call never returns to the script."""
        call_hash = hash_json([tool, arguments])
        self._call_counts[call_hash] += 1
        key = f"{call_hash}.{self._call_counts[call_hash]}"
        if key in self._unreplayed_keys:
            return self._replay_call(key)
        await self._wait_for_replay()
        if self.approval_id or self.has_diverged:
            await self._block_call()
        self._running_count += 1
        try:
            result = await self._make_call(key, invoke)
        finally:
            self._running_count -= 1
            # Calls in flight finish first, or their outcome would be unknown.
            if self.is_stopping:
                self._stop_script()
        return await self._block_call() if result is None else result

    async def _make_call(
        self, key: str, invoke: Callable[[Caller], Awaitable[ToolResult]]
    ) -> ToolResult | None:
        """Make the call and record its outcome. Return None if it is held."""
        caller, state = self._continuation.get_caller(key), self._state
        try:
            if approval_id := state["approvals"].pop(key, None):
                await self._approvals.check_decision(caller, approval_id)
            result = await invoke(caller)
        except ServiceError as error:
            if approval_id := get_pending_approval_id(error):
                state["approvals"][key] = approval_id
                self.approval_id = self.approval_id or approval_id
                return None
            state["errors"][key] = error.code, error.summary, error.extensions
            raise
        self._result_bytes += len(result.content) + len(result.structured or b"")
        if self._result_bytes <= MAX_STATE_BYTES:
            state["results"][key] = result.to_wire().decode()
        return result

    def _replay_call(self, key: str) -> ToolResult:
        self._unreplayed_keys.remove(key)
        if not self._unreplayed_keys:
            self._replay_finished.set()
        if key in self._state["errors"]:
            code, message, extensions = self._state["errors"][key]
            raise ServiceError(code, message, extensions=extensions)
        return ToolResult.from_wire(self._state["results"][key].encode())

    async def _wait_for_replay(self) -> None:
        """Wait for every recorded call: a new call could be one of them with changed arguments."""
        while (count := len(self._unreplayed_keys)) and not self.has_diverged:
            try:
                await asyncio.wait_for(self._replay_finished.wait(), _REPLAY_TIMEOUT_SECONDS)
            except TimeoutError:
                if len(self._unreplayed_keys) == count:
                    self.has_diverged = True
                    self._stop_script()

    @staticmethod
    async def _block_call() -> NoReturn:
        """Wait until the script is stopped, so that it cannot catch the hold as an exception."""
        while True:
            await asyncio.Future()
