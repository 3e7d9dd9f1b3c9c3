"""Publishes each event on its own subject, unless NATS reports that it has no subscriber.

The first event of a burst is a probe: it has a reply subject, on which the server responds at once
if nobody subscribes. The rest of the burst was emitted before the probe, so discarding it loses no
event that was emitted during a subscription.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from nats.errors import Error as NatsError

from sidelane_runtime.bus.inboxes import Inboxes
from sidelane_runtime.bus.nats_connection import NatsConnection

_HEADERS = b"NATS/1.0\r\nContent-Type: application/cloudevents+json\r\n\r\n"
_NO_RESPONDERS_STATUS = b"NATS/1.0 503"
# A probe costs about as much as publishing this many events.
MIN_BURST_SIZE = 8
_PROBE_TIMEOUT_SECONDS = 0.1
# For a subject with a subscriber, which sees the reply subject of a probe.
_PROBE_INTERVAL_SECONDS = 300
# Delivery is at most once.
_IGNORE_NATS_ERRORS = suppress(NatsError)


class _Probe(NamedTuple):
    subject: bytes
    held_events: list[bytes]
    timer: asyncio.TimerHandle


class EventBroadcaster:
    def __init__(self, nats: NatsConnection, inbox_prefix: str) -> None:
        self._nats = nats
        self.inboxes = Inboxes(nats, f"{inbox_prefix}.probe", self._handle_reply)
        self._probes: dict[bytes, _Probe] = {}
        # Only the events of these subjects are held, so that a subscriber's stay in order.
        self._unsubscribed_subjects: set[bytes] = set()
        self._next_probe_times: dict[bytes, float] = {}

    def publish_events(self, subjects: list[bytes], events: list[bytes]) -> None:
        """Publish each of `events` on the subject with the same index."""
        probed_subjects = self._select_probed_subjects(subjects)
        held_events: dict[bytes, list[bytes]] = {}
        for subject, event in zip(subjects, events, strict=True):
            if subject in held_events:
                held_events[subject].append(event)
            elif subject in probed_subjects:
                probed_subjects.remove(subject)
                probe = self._send_probe(subject, event)
                if subject in self._unsubscribed_subjects:
                    held_events[subject] = probe.held_events
            else:
                self._publish_event(subject, event)

    def release_held_events(self) -> None:
        for inbox in list(self._probes):
            self._expire_probe(inbox)

    def _select_probed_subjects(self, subjects: list[bytes]) -> set[bytes]:
        if len(subjects) < MIN_BURST_SIZE:
            return set()
        now = monotonic()
        return {
            subject
            for subject, count in Counter(subjects).items()
            if count >= MIN_BURST_SIZE and now >= self._next_probe_times.get(subject, 0)
        }

    def _send_probe(self, subject: bytes, event: bytes) -> _Probe:
        inbox = self.inboxes.create_inbox()
        timer = self._nats.loop.call_later(_PROBE_TIMEOUT_SECONDS, self._expire_probe, inbox)
        probe = self._probes[inbox] = _Probe(subject, [], timer)
        self._next_probe_times[subject] = monotonic() + _PROBE_INTERVAL_SECONDS
        self._publish_event(subject, event, inbox)
        return probe

    def _handle_reply(self, inbox: bytes, _reply: bytes, _data: bytes, headers: bytes) -> None:
        # A subscriber, such as a stream, may also reply.
        if headers.startswith(_NO_RESPONDERS_STATUS) and (probe := self._probes.pop(inbox, None)):
            probe.timer.cancel()
            self._unsubscribed_subjects.add(probe.subject)
            self._next_probe_times.pop(probe.subject, None)

    def _expire_probe(self, inbox: bytes) -> None:
        probe = self._probes.pop(inbox)
        probe.timer.cancel()
        self._unsubscribed_subjects.discard(probe.subject)
        for event in probe.held_events:
            self._publish_event(probe.subject, event)

    def _publish_event(self, subject: bytes, event: bytes, inbox: bytes = b"") -> None:
        with _IGNORE_NATS_ERRORS:
            self._nats.publish_nowait(subject, inbox, event, _HEADERS)
