"""Connectors that composite tools call in tests."""

from tests.harness.api import assert_created


def build_string_schema(*names, required=True, secret=()):
    properties = {
        n: {"type": "string"} | ({"x-secret": True} if n in secret else {}) for n in names
    }
    return {"type": "object", "properties": properties, "required": list(names) if required else []}


def create_record(api, collection, **body):
    return assert_created(api.post(f"/{collection}", json=body))


def create_search_connector(api, upstream, **overrides):
    """Create `api__search`, with the arguments `query` and `customer`."""
    body = {
        "http_url": f"{upstream.url}/search",
        "parameters": build_string_schema("query", "customer"),
    }
    return create_record(api, "api_connectors", **{"name": "search"} | body | overrides)


def create_authenticated_orders_connector(api, upstream):
    """Create `api__orders`, which sends the secret `token`."""
    return create_record(
        api,
        "api_connectors",
        name="orders",
        http_url=f"{upstream.url}/orders",
        parameters=build_string_schema("status", required=False),
        request={"headers": {"X-Token": "{@token}"}},
        call_variables=build_string_schema("token", secret=["token"]),
    )


def wait_for_accepted_run(api, response):
    """Wait for the run in the 202 `response` to end, and return it."""
    assert response.status_code == 202, response.text
    run = api.get(f"/runs/{response.json()['id']}", params={"wait": 50}).json()
    assert run["ended_at"], run
    return run


def get_step_statuses(run):
    return {id_: step["status"] for id_, step in run["steps"].items()}
