from sidelane_mcp_runner.relay import Relay

ELICITATION = {"id": "e1", "method": "elicitation/create", "params": {"message": "Continue?"}}


def start_call(relay, session, client_id=1):
    return relay.send_request({"id": client_id, "method": "tools/call", "params": {}}, session)


def test_request_of_a_cancelled_call_does_not_reach_another_session():
    relay = Relay(1 << 20)
    cancelled_call = start_call(relay, relay.create_session())
    relay.cancel_request(cancelled_call)
    start_call(relay, relay.create_session())

    assert not relay.route_server_message(ELICITATION)
    relay.route_server_message({"id": cancelled_call.upstream_id, "result": {}})
    assert relay.route_server_message(ELICITATION)


def test_cancelled_call_does_not_block_requests_to_its_own_session():
    relay = Relay(1 << 20)
    session = relay.create_session()
    relay.cancel_request(start_call(relay, session))
    start_call(relay, session, client_id=2)

    assert relay.route_server_message(ELICITATION)
