"""No value leaks from a successful, rejected, failing or malformed call."""

import json

from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    build_object_schema,
    call_tool_ok,
    create_connector,
    create_key_client,
    post_call,
)


def test_no_value_or_secret_is_logged_exported_published_or_stored(stack, api, upstream, leaks):
    account, token, ignored, argument, result = map(
        leaks.create_canary, ["account", "token", "ignored", "argument", "result"]
    )
    install, client_secret, access, bound = map(
        leaks.create_canary, ["install", "id", "access", "bound"]
    )
    leaks.watch_value(api.key, "key")
    upstream.on("/token", lambda _: {"access_token": access})
    declaration = {
        "parameters": build_object_schema(mode=STRING, q={"type": "string", "maxLength": 60}),
        "request": {"method": "POST", "headers": {"X-Thing": "{@token}", "X-K": "{$k}"}},
        "install_values": {"k": {"type": "secret", "value": install}},
        "call_variables": build_object_schema("account", "token", account=STRING, token=SECRET),
        "auth": {
            "type": "oauth2_client_credentials",
            "token_url": upstream.url + "/token",
            "client_id": "me",
            "client_secret": client_secret,
        },
        "timeout_seconds": 5,
    }
    create_connector(api, upstream.url + "/{mode}/{@account}", **declaration)
    values = {"account": account, "token": token, "other": ignored}

    def echo(request):
        return json.dumps([dict(request.headers), result])

    for mode, handler in {
        "good": echo,
        "failing": lambda request: web.Response(status=500, text=echo(request)),
        "moved": lambda _: web.Response(status=302, headers={"Location": f"//127.0.0.1:1/{token}"}),
        "garbled": lambda request: request.raw.transport.write(f"{token}\r\n\r\n".encode()),
        "dropped": lambda request: request.raw.transport.abort(),
    }.items():
        upstream.on(f"/{mode}/{account}", handler)
        call_result = call_tool_ok(api, arguments={"mode": mode, "q": argument}, variables=values)
        assert call_result["is_error"] == (mode != "good")
        assert not any(secret in json.dumps(call_result) for secret in (token, install, access))

    customer = create_key_client(stack, api, tool_variables={"account": account, "token": bound})
    leaks.watch_value(customer.key, "key")
    call_tool_ok(customer, arguments={"mode": "good"})
    rejections = [
        post_call(customer, variables={"token": token}),
        post_call(api, variables={"account": account}),
        post_call(api, variables=values | {"token": token + "\n"}),
        post_call(api, variables=values | {"account": [account]}),
        post_call(api, variables=values | {"account": account + "/.."}),
        post_call(api, arguments={"q": argument * 5}, variables=values),
        post_call(api, arguments=argument, variables=values),
        post_call(api, f"api__{argument}", variables=values),
        api.post("/tools/api__t/call", content=json.dumps({"tool_variables": values})[:-5]),
        api.post("/tools/api__t/call", json=[values]),
        api.post("/tools/api__t/call", json={"variables": values}),
        api.post("/api_connectors", json={"name": "u", "http_url": 1, **declaration}),
        api.patch("/api_connectors/t", json={"auth": {"type": client_secret}}),
        api.get(f"/{token}", params={"token": token}),
        api.get("/audit", params={"since": token}),
        stack.create_client(token).get("/tools"),
    ]
    assert all(400 <= response.status_code < 500 for response in rejections)
    read_responses = [
        api.get(path) for path in ("/audit", "/usage", "/keys", "/api_connectors", "/tools")
    ]

    leaks.assert_no_leaks(
        also={"a response": [response.text for response in rejections + read_responses]}
    )


def test_leak_scan_detects_an_injected_marker(api, upstream, leaks):
    """Names are recorded and descriptions are stored, so a marker in either must be detected."""
    name, description = (
        leaks.create_canary("name").replace("-", "_"),
        leaks.create_canary("description"),
    )
    fields = {"description": description, "call_variables": build_object_schema(**{name: STRING})}
    create_connector(api, f"{upstream.url}/{{@{name}}}", **fields)
    call_tool_ok(api, variables={name: "x"})

    report = "\n".join(leaks.find_leaks())

    for location in (
        "log of gateway",
        "exported telemetry",
        "published events",
        "JetStream messages",
    ):
        assert f"name (plain) in {location}" in report
    assert "name (plain) in MongoDB collection audit" in report
    assert "description (plain) in MongoDB collection records" in report
