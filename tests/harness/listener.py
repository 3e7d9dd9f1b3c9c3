"""Records what a stack publishes on NATS."""

import json
from contextlib import contextmanager

import nats

from tests.harness.loop_thread import EventLoopThread
from tests.harness.polling import wait_until_async

EVENTS_SUBJECT = "sidelane.events.>"


class NatsRecorder:
    def __init__(self, url):
        self.published = []
        # A stream may delete a message once it is handled, before a test reads the files.
        self.streamed = []
        self._subscribed_subjects = set()
        self._loop_thread = EventLoopThread()
        self._loop_thread.run(self._connect(url))

    def list_published_events(self):
        return [json.loads(message.data) for message in list(self.published)]

    @contextmanager
    def record_subject(self, subject):
        messages = []
        subscription = self._loop_thread.run(self._subscribe_recorder(subject, messages))
        try:
            yield messages
        finally:
            self._loop_thread.run(subscription.unsubscribe())

    def subscribe_to_streams(self):
        self._loop_thread.run(self._subscribe_to_streams())

    def count_pending_messages(self):
        """Return the number of pending and unacknowledged messages of all JetStream consumers."""
        return self._loop_thread.run(self._count_pending())

    def wait_connected(self):
        self._loop_thread.run(self._wait_for_round_trip())

    def close(self):
        self._loop_thread.run(self._client.close())
        self._loop_thread.close()

    async def _connect(self, url):
        async def ignore_error(_):
            """Ignore connection errors, since tests stop NATS deliberately."""

        self._client = await nats.connect(
            url, error_cb=ignore_error, max_reconnect_attempts=-1, reconnect_time_wait=0.05
        )
        await self._subscribe_recorder(EVENTS_SUBJECT, self.published)

    async def _wait_for_round_trip(self):
        """Wait for a message to the client's inbox; flush returns early during a reconnect."""
        received, inbox = [], self._client.new_inbox()

        async def record_message(message):
            received.append(message)

        async def has_round_trip():
            await self._client.publish(inbox)
            return received

        subscription = await self._client.subscribe(inbox, cb=record_message)
        await wait_until_async(has_round_trip)
        await subscription.unsubscribe()

    async def _subscribe_recorder(self, subject, messages):
        async def record_message(message):
            messages.append(message)

        subscription = await self._client.subscribe(subject, cb=record_message)
        await self._client.flush()
        return subscription

    async def _subscribe_to_streams(self):
        for stream in await self._client.jsm().streams_info():
            for subject in set(stream.config.subjects or ()) - self._subscribed_subjects:
                self._subscribed_subjects.add(subject)
                await self._subscribe_recorder(subject, self.streamed)

    async def _count_pending(self):
        manager = self._client.jsm()
        pending_counts = [
            consumer.num_pending + consumer.num_ack_pending
            for stream in await manager.streams_info()
            for consumer in await manager.consumers_info(stream.config.name)
        ]
        return sum(pending_counts)
