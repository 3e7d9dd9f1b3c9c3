import asyncio
import threading


class EventLoopThread:
    """An event loop in a thread, so that mocks respond in both sync and async tests."""

    def __init__(self):
        started = threading.Event()

        async def main():
            self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
            started.set()
            await self._closed.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        self._thread.start()
        started.wait()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def close(self):
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join(10)
