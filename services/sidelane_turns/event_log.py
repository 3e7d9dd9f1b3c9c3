"""The events of streamed background responses, stored so that any replica can replay them."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing

from sidelane_contracts.broadcasts import RESPONSE_EVENTS_STORED
from sidelane_runtime.bus import Bus
from sidelane_runtime.change_notifier import ChangeNotifier
from sidelane_turns.storage import ResponseRepository

# Limits a response to about ten database writes a second.
_FLUSH_INTERVAL_SECONDS = 0.1


class EventLog:
    def __init__(self, responses: ResponseRepository, bus: Bus) -> None:
        self._responses, self._bus = responses, bus

    async def start(self) -> None:
        self._notifier = await ChangeNotifier.start(self._bus, RESPONSE_EVENTS_STORED)

    async def record_frames(
        self, org: str, response_id: str, frames: AsyncGenerator[bytes]
    ) -> None:
        """Consume `frames` and append them to the log. A slow database does not delay the turn."""
        buffer, has_data, is_finished = bytearray(), asyncio.Event(), False

        async def write_buffer() -> None:
            index = await self._responses.count_event_chunks(response_id)
            while buffer or not is_finished:
                await has_data.wait()
                has_data.clear()
                data = bytes(buffer)
                buffer.clear()
                index += await self._responses.append_events(org, response_id, index, data)
                await self._notifier.publish_change(response_id)
                if not is_finished:
                    await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)

        writer = asyncio.create_task(write_buffer())
        try:
            try:
                async with aclosing(frames):
                    async for frame in frames:
                        buffer += frame
                        has_data.set()
            finally:
                is_finished = True
                has_data.set()
                # A turn that is suspended for an approval continues its log later.
                if not isinstance(sys.exception(), asyncio.CancelledError):
                    await writer
        finally:
            writer.cancel()
            await asyncio.wait([writer])
            # A deletion does not wait for the worker, which may have appended since.
            if await self._responses.was_deleted(response_id):
                await self._responses.delete_events(response_id)

    def watch_appends(self, response_id: str) -> AbstractContextManager[asyncio.Event]:
        """Yield an event that is set after an append. A notification can be lost."""
        return self._notifier.watch_document(response_id)
