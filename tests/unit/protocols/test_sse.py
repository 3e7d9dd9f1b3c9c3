from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_protocols.sse import EventParser, ServerSentEvent, read_events

LINES = st.binary(max_size=12).map(lambda line: line.replace(b"\r", b"").replace(b"\n", b""))
CHUNK_OFFSETS = st.lists(st.integers(0, 200))


def parse_stream(stream, offsets=()):
    parser = EventParser()
    boundaries = pairwise([0, *sorted(offsets), None])
    return [event for start, end in boundaries for event in parser.feed(stream[start:end])]


def make_message(data, last_id=None):
    return ServerSentEvent("message", data, last_id)


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data:a\ndata:  b\ndata\n\n", [make_message(b"a\n b\n")]),
        (b"\xef\xbb\xbfdata: a\r\rdata: b\r\n\r\n", [make_message(b"a"), make_message(b"b")]),
        (b": ping\n\nevent: lost\n\nretry: 5\ndata: a: b\n\n", [make_message(b"a: b")]),
        (
            b"event: e\nid: 7\ndata: a\n\ndata:\n\n",
            [ServerSentEvent("e", b"a", "7"), make_message(b"", "7")],
        ),
        (
            b"id: 1\nid: \0\ndata: a\n\nid\ndata: b\n\n",
            [make_message(b"a", "1"), make_message(b"b")],
        ),
        (b"data: a\x0b\x0c\x1c\x85\n\ndata: cut short\n", [make_message(b"a\x0b\x0c\x1c\x85")]),
    ],
)
def test_parsing_conforms_to_the_standard(stream, events):
    assert parse_stream(stream) == parse_stream(stream, range(len(stream))) == events


async def test_a_unicode_line_separator_arrives_intact_in_one_byte_chunks():
    text = '{"text": "a\u2028b\u2029"}'.encode()

    async def chunks():
        for byte in b': hello\n\ndata: {"progress": 1}\n\ndata: ' + text + b"\n\n":
            yield bytes([byte])

    assert [event.data async for event in read_events(chunks())] == [b'{"progress": 1}', text]


def test_a_large_event_arrives_in_small_chunks():
    data = b"x" * 2_000_000
    assert parse_stream(b"data: " + data + b"\n\n", range(0, len(data), 20)) == [make_message(data)]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.lists(LINES, min_size=1)), st.sampled_from([b"\n", b"\r", b"\r\n"]), CHUNK_OFFSETS
)
def test_events_round_trip(events, ending, offsets):
    stream = b"".join(b"".join(b"data: " + x + ending for x in lines) + ending for lines in events)
    assert parse_stream(stream, offsets) == [make_message(b"\n".join(lines)) for lines in events]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"data", b"id", b":", b" ", b"x"]), min_size=30),
    CHUNK_OFFSETS,
)
def test_events_are_independent_of_chunk_boundaries(pieces, offsets):
    stream = b"".join(pieces)
    assert parse_stream(stream, offsets) == parse_stream(stream)
