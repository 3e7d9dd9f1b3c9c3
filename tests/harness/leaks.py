"""Searches for values in everything that a stack stores or emits.

The encodings are implemented independently of the product's masking, so that a masking bug
cannot also disable its detection.
"""

import base64
import contextlib
import json
import re
import secrets
import time
from urllib.parse import quote, quote_plus

from tests.harness.polling import wait_until

# Several times the interval at which the services flush spans and events.
IDLE_SECONDS = 0.5


class LeakDetector:
    def __init__(self, default_stack):
        self._default_stack = default_stack
        self._watched = {}

    def create_canary(self, label="value"):
        """Return a unique watched value. Its random part is detected in any surrounding text."""
        random_part = secrets.token_hex(10)
        self.watch_value(random_part, label)
        return f"{label}-{random_part}"

    def watch_value(self, value, label="value"):
        """Also search for `value`, which was generated elsewhere (such as a key)."""
        self._watched[value] = label
        return value

    def find_leaks(self, stack=None, *, also=None, skip=()):
        """Return a description of each leak in `stack`.

        `also` maps a name to more text, bytes or JSON to search, such as a model's requests.
        `skip` lists prefixes of locations that may contain the values, such as "MongoDB".
        """
        assert self._watched, "No values are watched: create a canary first."
        stack = stack or self._default_stack()
        _wait_until_flushed(stack)
        encoded_values = [
            (label, encoding, encoded_value)
            for value, label in self._watched.items()
            for encoded_value, encoding in _build_encodings(value).items()
        ]
        extra = [(location, _to_bytes(content)) for location, content in (also or {}).items()]
        return [
            f"{label} ({encoding}) in {location}: {content[max(0, offset - 120) : offset + 80]!r}"
            for location, content in [*_iter_locations(stack), *extra]
            if not location.startswith(tuple(skip))
            for label, encoding, encoded_value in encoded_values
            if (offset := content.find(encoded_value)) >= 0
        ]

    def assert_no_leaks(self, stack=None, **options):
        leaks = self.find_leaks(stack, **options)
        assert not leaks, "Leaked:\n" + "\n".join(leaks)


def _build_encodings(value):
    raw = value.encode()
    encoded_values = {}
    for encoding, texts in {
        "plain": [value, json.dumps(value)[1:-1]],
        "hex": [raw.hex(), raw.hex().upper()],
        "percent-encoded": [
            quote(value, safe=""),
            quote_plus(value),
            "%" + raw.hex("%"),
            "%" + raw.hex("%").upper(),
        ],
        "base64": _iter_base64_encodings(raw),
    }.items():
        for text in texts:
            encoded_values.setdefault(text.encode(), encoding)
    return encoded_values


def _iter_base64_encodings(raw):
    # Base64 encodes 3-byte groups, so one of these alignments matches at any offset.
    for skipped in range(3):
        aligned_bytes = raw[skipped:][: (len(raw) - skipped) // 3 * 3]
        yield base64.b64encode(aligned_bytes).decode()
        yield base64.urlsafe_b64encode(aligned_bytes).decode()


def _to_bytes(content):
    return content if isinstance(content, bytes) else str(content).encode()


def _wait_until_flushed(stack):
    """Wait until `stack`'s services have flushed and the audit service has stored their events."""

    def count_exports():
        traces = sum(request.path == "/v1/traces" for request in stack.collector.requests)
        return traces, len(stack.listener.published), len(stack.listener.streamed)

    def is_idle():
        before = count_exports()
        time.sleep(IDLE_SECONDS)
        return count_exports() == before

    wait_until(is_idle)
    if any(child.is_running for name, child in stack.replicas.items() if name.startswith("audit.")):
        wait_until(lambda: stack.listener.count_pending_messages() == 0)


def _iter_locations(stack):
    for name, child in stack.replicas.items():
        yield f"log of {name}", child.log.read_bytes()
        if child.is_running:
            yield f"metrics of {name}", stack.scrape_metrics(name).encode()
    yield "exported telemetry", b"\n".join(request.body for request in stack.collector.requests)
    yield "published events", _join_messages(stack.listener.published)
    yield "JetStream messages", _join_messages(stack.listener.streamed)
    for path in stack.nats_store.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            yield f"JetStream file {path.relative_to(stack.nats_store)}", path.read_bytes()
    for name in stack.db.list_collection_names():
        yield f"MongoDB collection {name}", b"".join(stack.db[name].find_raw_batches())
    # The oplog still contains documents that were written and then deleted.
    namespace_pattern = re.compile(rf"^{stack.db.name}\.")
    writes = {"$or": [{"ns": namespace_pattern}, {"o.applyOps.ns": namespace_pattern}]}
    yield "MongoDB oplog", b"".join(stack.db.client.local["oplog.rs"].find_raw_batches(writes))


def _join_messages(messages):
    return b"\n".join(
        f"{message.subject} {message.headers} ".encode() + message.data for message in messages
    )
