"""A policy holds a refund. Its approval runs that call once, and authorizes no other."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import SampleRequest
from sidelane_cli.demo.steps.orders import CUSTOMERS

TOOL = "api__demo_refund"


def prepare_step(setup: DemoSetup) -> None:
    setup.sample.add_route("POST /v1/accounts/(?P<account>[^/]+)/refunds", _create_refund)


def run_step(context: DemoContext) -> None:
    context.upsert_declaration("/api_connectors", _build_connector(context.sample.url))
    policy = {
        "name": "demo_refunds",
        "tools": [TOOL],
        "when": "arguments.amount > 100",
        "effect": "require_approval",
    }
    context.upsert_declaration("/policies", policy)
    # Nobody approves their own request, so the application needs another key than the reviewer.
    expires_at = (datetime.now(UTC) + timedelta(minutes=10)).isoformat()
    key_fields = {"policy": {"tools": [TOOL]}, "expires_at": expires_at}
    key = context.send_request("POST", "/keys", key_fields, 201)

    def call_refund(customer: str) -> Any:
        variables = {"account_id": CUSTOMERS[customer]["account_id"]}
        return context.api.post(
            f"/tools/{TOOL}/call",
            json={"arguments": {"amount": 250}, "tool_variables": variables},
            headers={"Authorization": f"Bearer {key['key']}"},
        ).json()

    context.print_heading("A refund over 100 needs an approval")
    held = call_refund("Ada")
    context.print_line("The call for Ada", held["code"])
    approval = context.send_request("GET", f"/approvals/{held['approval_id']}")
    context.print_line(
        "The reviewer sees", {name: approval[name] for name in ("tool", "arguments", "variables")}
    )
    decision = {"payload_hash": approval["payload_hash"]}
    approval = context.send_request("POST", f"{approval['url']}/approve", decision)
    context.print_line("The reviewer decides", approval["status"])
    other_call = call_refund("Ben")
    context.print_line("The same call for Ben", other_call["code"])
    context.print_line("Repeated for Ada", call_refund("Ada")["content"][0]["text"])
    context.send_request("POST", f"/approvals/{other_call['approval_id']}/reject", {})
    context.api.delete(f"/keys/{key['id']}")


def _create_refund(request: SampleRequest) -> tuple[int, object]:
    return 201, {"refunded": True}


def _build_connector(url: str) -> dict[str, Any]:
    return {
        "name": TOOL.removeprefix("api__"),
        "description": "Refund an amount to this customer.",
        "http_url": url + "/v1/accounts/{@account_id}/refunds",
        "parameters": {
            "type": "object",
            "properties": {"amount": {"type": "integer"}},
            "required": ["amount"],
        },
        "request": {"method": "POST", "body": {"amount": "{amount}"}},
        "call_variables": {
            "type": "object",
            "properties": {"account_id": {"type": "string"}},
            "required": ["account_id"],
        },
    }
