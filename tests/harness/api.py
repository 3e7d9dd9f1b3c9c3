"""Helpers that declare and call tools through the public API."""

TOKEN = "fake-token-for-docs-0001"
VALUES = {"account_id": "A-10442", "customer_token": TOKEN}

STRING = {"type": "string"}
SECRET = {"type": "string", "x-secret": True}


def build_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def build_orders_connector(url, **overrides):
    """Build the README's example connector for the API at `url`."""
    return {
        "name": "orders",
        "http_url": url + "/v1/accounts/{@account_id}/orders",
        "description": "This customer's open orders.",
        "parameters": {"type": "object", "properties": {"status": STRING}},
        "request": {
            "method": "GET",
            "query": {"status": "{status}"},
            "headers": {"Authorization": "Bearer {@customer_token}"},
        },
        "call_variables": build_object_schema(
            "account_id", "customer_token", account_id=STRING, customer_token=SECRET
        ),
        "auth": {"type": "none"},
    } | overrides


def assert_created(response):
    assert response.status_code == 201, response.text
    return response.json()


def create_connector(api, url, name="t", **fields):
    return assert_created(
        api.post("/api_connectors", json={"name": name, "http_url": url, **fields})
    )


def post_call(api, tool="api__t", arguments=None, variables=None, **options):
    body = {"arguments": arguments, "tool_variables": variables}
    return api.post(f"/tools/{tool}/call", json=body, **options)


def call_tool_ok(api, tool="api__t", arguments=None, variables=None, **options):
    response = post_call(api, tool, arguments, variables, **options)
    assert response.status_code == 200, response.text
    return response.json()


def get_result_text(result):
    return "\n".join(block["text"] for block in result["content"])


def assert_rejected(response, status=422):
    """Assert that `response` is an error with `status`; return its first field and message."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    error = response.json()["errors"][0]
    return error["field"], error["message"]


def create_key_client(stack, api, **fields):
    """Create a key in `api`'s organisation; return a client with the key's record as `.record`."""
    record = assert_created(api.post("/keys", json=fields))
    client = stack.create_client(record["key"])
    client.record = record
    return client
