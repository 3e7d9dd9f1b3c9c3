import json

from sidelane_protocols.llm_api_errors import encode_sse_event


def test_an_event_survives_a_client_that_splits_at_unicode_line_ends():
    event = {"type": "delta", "text": "é\\\u2028 \u2029 \x85 \x1c \x0b\r\n"}
    name, data, end = encode_sse_event(event).decode().splitlines()
    assert (name, json.loads(data.removeprefix("data: ")), end) == ("event: delta", event, "")
