"""A disconnect from `/chat` cancels the work in the forms and turns services."""

import socket
import threading

from pydantic_core import to_json

from tests.harness import wait_until
from tests.harness.fakes.provider_responses import ScriptedResponse


def test_client_disconnect_cancels_the_model_request(operator, start_model):
    model = start_model(ScriptedResponse("Never sent.", release_event=threading.Event()))
    body = to_json({"model": model.name, "message": "Please do it."})
    head = (
        f"POST /chat HTTP/1.1\r\nhost: {operator.base_url.host}\r\n"
        f"authorization: {operator.headers['authorization']}\r\n"
        f"content-length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection((operator.base_url.host, operator.base_url.port)) as connection:
        connection.sendall(head.encode() + body)
        wait_until(lambda: model.requests)
        assert model.disconnect_count == 0
    wait_until(lambda: model.disconnect_count == 1)
