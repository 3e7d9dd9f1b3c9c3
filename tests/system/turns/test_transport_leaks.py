"""No value leaks from a WebSocket, a background stream, a reference or a compaction."""

import json

from sidelane_turns.opaque_state import decode_state
from tests.system.turns.common import ORDERS, ORDERS_CALL, VALUES, parse_sse_events, post_turn
from tests.system.turns.transports import (
    build_references,
    open_websocket,
    receive_last_event,
    send_turn,
)


def test_no_value_leaks_from_any_transport_or_indirect_input(
    stack, api, orders, start_model, leaks
):
    values = {name: leaks.create_canary(name) for name in (*VALUES, "spare")}
    header = {"Sidelane-Tool-Variables": json.dumps({"other": leaks.create_canary("header")})}
    orders.default = lambda request: request.headers["Authorization"]
    # The last step makes the summary a copy of everything that the model received.
    model = start_model(*[ORDERS_CALL, "Done."] * 4, json.dumps)
    fields = {"tools": [ORDERS], "tool_variables": values}

    with open_websocket(stack, api.key, header) as websocket:
        events = [send_turn(websocket, model, store=False, **fields)]
        previous_id = events[0]["response"]["id"]
        events.append(send_turn(websocket, model, previous_response_id=previous_id, **fields))
        events.append(send_turn(websocket, model, tool_variable=values))
        events.append(send_turn(websocket, model, tool_variables=[values]))
        websocket.send(json.dumps(fields)[:-1])
        events.append(receive_last_event(websocket))
    streamed = post_turn(api, model, ORDERS, values=values, background=True, stream=True)
    references = build_references(parse_sse_events(streamed.text)[-1]["response"])
    referring = post_turn(api, model, ORDERS, values=values, input=references)
    body = {"model": model.name, "input": references}
    compacted = api.post("/responses/compact", json=body | fields, headers=header)
    misspelt = api.post("/responses/compact", json=body | {"tool_variable": values})

    assert [event["type"] for event in events] == ["response.completed"] * 2 + ["error"] * 3
    assert [reply.status_code for reply in (referring, compacted, misspelt)] == [200, 200, 400]
    assert len(orders.requests) == 4
    encoded = compacted.json()["output"][-1]["encrypted_content"].partition(":")[2]
    summary = decode_state(encoded, bytes.decode)
    assert "Bearer [secret]" in summary
    leaks.assert_no_leaks(
        also={
            "model requests": model.received_text,
            "summary": summary,
            "replies": [reply.text for reply in (streamed, referring, compacted, misspelt)],
            "events": json.dumps(events),
        }
    )
