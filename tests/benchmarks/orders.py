"""The workload of every target: fetch one customer's orders with that customer's token."""

import json

from tests.benchmarks.measure import SERIAL
from tests.benchmarks.upstream import encode_response

MARKER = "orders-of-this-customer"
ACCOUNT = f"acct-{SERIAL}"
TOKEN = f"customer-token-{SERIAL}-0123456789"
ARGUMENTS = {"status": "open"}
VARIABLES = {"account_id": ACCOUNT, "customer_token": TOKEN}

_ORDER = {"status": "open", "item": "Standing desk, oak", "quantity": 1, "total": 449.5}
ONE_KILOBYTE = json.dumps(
    {"kind": MARKER, "orders": [{"id": f"ord-{n:05}", **_ORDER} for n in range(10)]}
).encode()


def handle_request(target, headers, body):
    """Respond with `MARKER` only if the account, token and argument are all correct."""
    serial = headers.get(b"x-customer-token", b"").removeprefix(b"customer-token-")[:8]
    if target == b"/v1/accounts/acct-%s/orders?status=open" % serial:
        return ONE_KILOBYTE
    return encode_response(b'{"error": "wrong account or token"}', 403)


def build_connector(upstream_url):
    return {
        "name": "orders",
        "description": "Open orders of this customer.",
        "http_url": upstream_url + "/v1/accounts/{@account_id}/orders",
        "parameters": {"type": "object", "properties": {"status": {"type": "string"}}},
        "request": {
            "method": "GET",
            "query": {"status": "{status}"},
            "headers": {"X-Customer-Token": "{@customer_token}"},
        },
        "call_variables": {
            "type": "object",
            "properties": {
                "account_id": {"type": "string"},
                "customer_token": {"type": "string", "x-secret": True},
            },
            "required": list(VARIABLES),
        },
    }


def build_openapi_document():
    """Describe the API for peers that read OpenAPI. They take the account as an argument."""
    text = {"schema": {"type": "string"}}
    operation = {
        "operationId": "orders",
        "description": "Open orders of this customer.",
        "parameters": [
            {"name": "account_id", "in": "path", "required": True, **text},
            {"name": "status", "in": "query", **text},
        ],
        "responses": {"200": {"description": "The orders."}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Orders", "version": "1"},
        "paths": {"/v1/accounts/{account_id}/orders": {"get": operation}},
    }
