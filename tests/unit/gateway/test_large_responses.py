"""A large response is sent as fast as the client reads it, and not buffered."""

import asyncio

from sidelane_core.memory_budget import FREE_BYTES
from sidelane_gateway.http.context import HttpContext

BODY = bytes(range(256)) * 5000


def create_context(send):
    return HttpContext(None, {"method": "POST", "headers": []}, None, send)


async def test_body_is_sent_in_bounded_parts():
    messages = asyncio.Queue()
    await create_context(messages.put).send_response(200, BODY)

    start, *parts = (messages.get_nowait() for _ in range(messages.qsize()))
    assert (b"content-length", b"%d" % len(BODY)) in start["headers"]
    assert b"".join(part["body"] for part in parts) == BODY
    assert max(len(part["body"]) for part in parts) == FREE_BYTES
    assert [part["more_body"] for part in parts] == [True] * 4 + [False]
