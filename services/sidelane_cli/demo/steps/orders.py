"""One tool, two customers: the API receives each account and token, and the model neither."""

from collections import deque
from typing import Any
from urllib.parse import parse_qs, urlsplit

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import SampleRequest

TOOL = "api__demo_orders"
CUSTOMERS = {
    "Ada": {"account_id": "acct-1001", "customer_token": "ada-sample-token"},
    "Ben": {"account_id": "acct-2002", "customer_token": "ben-sample-token"},
}

_CALL_PATH = f"/tools/{TOOL}/call"
_ORDERS = {
    "Ada": [{"item": "Desk lamp", "status": "open"}, {"item": "Stapler", "status": "shipped"}],
    "Ben": [{"item": "Rain jacket", "status": "open"}],
}
_received_requests: deque[SampleRequest] = deque(maxlen=1)


def prepare_step(setup: DemoSetup) -> None:
    setup.sample.add_route("GET /v1/accounts/(?P<account>[^/]+)/orders", _list_orders)


def run_step(context: DemoContext) -> None:
    connector = _build_connector(context.sample.url)
    context.upsert_declaration("/api_connectors", connector)
    context.print_heading(f"Registered {TOOL}, on a sample orders API")
    context.print_line("URL", connector["http_url"])
    context.print_line("Headers", connector["request"]["headers"])
    context.print_line("A model may write", connector["parameters"]["properties"])

    for name, variables in CUSTOMERS.items():
        context.print_heading(f"A call for {name}")
        _show_call(context, variables)

    context.print_heading("A call without a token")
    incomplete = _build_call_body({"account_id": CUSTOMERS["Ada"]["account_id"]})
    context.print_line(
        "Sidelane rejects",
        context.send_request("POST", _CALL_PATH, incomplete, 422)["errors"][0]["message"],
    )
    context.suggest_post(_CALL_PATH, _build_call_body(CUSTOMERS["Ada"]))


def _show_call(context: DemoContext, variables: dict[str, str]) -> None:
    context.print_line("The application sent", {"tool_variables": variables})
    result = context.send_request("POST", _CALL_PATH, _build_call_body(variables))
    if _received_requests:
        request = _received_requests.pop()
        context.print_line("The API received", f"GET {request.target}")
        context.print_line("", f"Authorization: {request.headers['Authorization']}")
    context.print_line("A model would see", result["content"][0]["text"])
    trace = context.poll_until(f"/traces/{result['trace_id']}", lambda trace: trace["tool_calls"])
    call = trace["tool_calls"][0]
    context.print_line(
        "The trace kept", {key: call[key] for key in ("tool", "outcome", "tool_variables")}
    )


def _build_call_body(variables: dict[str, str]) -> dict[str, object]:
    return {"arguments": {"status": "open"}, "tool_variables": variables}


def _list_orders(request: SampleRequest) -> tuple[int, object]:
    _received_requests.append(request)
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    credentials = {"account_id": request.path_values["account"], "customer_token": token}
    statuses = parse_qs(urlsplit(request.target).query).get("status")
    for name, variables in CUSTOMERS.items():
        if credentials == variables:
            orders = [
                order for order in _ORDERS[name] if not statuses or order["status"] in statuses
            ]
            # Like many real APIs, this one returns the token. Sidelane masks it.
            return 200, {"orders": orders, "token": token}
    return 403, {"error": "This token does not belong to this account."}


def _build_connector(url: str) -> dict[str, Any]:
    return {
        "name": TOOL.removeprefix("api__"),
        "description": "This customer's orders.",
        "http_url": url + "/v1/accounts/{@account_id}/orders",
        "parameters": {"type": "object", "properties": {"status": {"type": "string"}}},
        "request": {
            "method": "GET",
            "query": {"status": "{status}"},
            "headers": {"Authorization": "Bearer {@customer_token}"},
        },
        "call_variables": {
            "type": "object",
            "properties": {
                "account_id": {"type": "string"},
                "customer_token": {"type": "string", "x-secret": True},
            },
            "required": ["account_id", "customer_token"],
        },
    }
