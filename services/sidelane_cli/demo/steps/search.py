"""A search that accepts any customer, and an alias that restricts the model to one."""

from urllib.parse import parse_qsl, urlsplit

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import SampleRequest

_INVOICES = [
    {"customer": "C-1", "invoice": "2041", "item": "Desk lamp"},
    {"customer": "C-2", "invoice": "2042", "item": "Desk chair"},
]
_STRING_SCHEMA = {"type": "string"}


def prepare_step(setup: DemoSetup) -> None:
    setup.sample.add_route("GET /v1/search", _search_invoices)


def run_step(context: DemoContext) -> None:
    search = {
        "name": "demo_search",
        "description": "Finds invoices by the item on them.",
        "http_url": f"{context.sample.url}/v1/search",
        "parameters": {
            "type": "object",
            "properties": {"query": _STRING_SCHEMA, "customer": _STRING_SCHEMA},
        },
    }
    alias = {
        "name": "demo_my_search",
        "tool": "api__demo_search",
        "arguments": {"customer": "{@customer_id}"},
        "call_variables": {
            "properties": {"customer_id": _STRING_SCHEMA},
            "required": ["customer_id"],
        },
    }
    context.upsert_declaration("/api_connectors", search)
    context.upsert_declaration("/aliases", alias)

    context.print_heading("An alias keeps api__demo_search to one customer")
    arguments, variables = {"query": "desk", "customer": "C-2"}, {"customer_id": "C-1"}
    call = {"arguments": arguments, "tool_variables": variables}
    result = context.send_request("POST", "/tools/alias__demo_my_search/call", call)
    context.print_line("The application sent", {"tool_variables": variables})
    context.print_line("A model wrote", arguments)
    context.print_line("It would see", result["content"][0]["text"])


def _search_invoices(request: SampleRequest) -> tuple[int, object]:
    query = dict(parse_qsl(urlsplit(request.target).query))
    invoices = [
        {"invoice": invoice["invoice"], "item": invoice["item"]}
        for invoice in _INVOICES
        if query.get("query", "").lower() in invoice["item"].lower()
        and query.get("customer") in (None, invoice["customer"])
    ]
    return 200, {"invoices": invoices}
