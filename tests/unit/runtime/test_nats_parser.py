"""Inline delivery gives the same messages wherever the reads are split."""

import random
from itertools import pairwise

import pytest

from sidelane_runtime.bus.nats_connection import NatsConnection


def encode_message(subject, reply, payload, headers):
    sizes = [len(headers)] if headers else []
    sizes.append(len(headers + payload))
    fields = [b"HMSG" if headers else b"MSG", subject, b"7", reply, *(b"%d" % n for n in sizes)]
    return b"%b\r\n%b%b\r\n" % (b" ".join(filter(None, fields)), headers, payload)


@pytest.mark.parametrize("seed", range(30))
async def test_messages_are_delivered_in_order_for_any_read_boundaries(seed):
    generator, connection, received = random.Random(seed), NatsConnection(), []
    connection._inline_callbacks[7] = lambda *message: received.append(message)
    expected = [
        (
            generator.choice([b"a.b", b"12"]),
            generator.choice([b"", b"inbox.1", b"34"]),
            generator.choice([b"", b"MSG a 7 1\r\nx\r\n", generator.randbytes(40)]),
            generator.choice([b"", b"NATS/1.0\r\nOrg: a\r\n\r\n"]),
        )
        for _ in range(40)
    ]
    stream = b"".join(
        encode_message(*message) + generator.choice([b"", b"", b"", b"+OK\r\n"])
        for message in expected
    )
    offsets = sorted(generator.sample(range(len(stream)), 4 * seed))
    for start, end in pairwise([0, *offsets, len(stream)]):
        await connection._ps.parse(stream[start:end])
    assert received == expected
