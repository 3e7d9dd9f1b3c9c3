"""Two customers' own tokens: each reaches only the account that its claim names."""

import time
from functools import cache
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ec import (
    SECP256R1,
    EllipticCurvePrivateKey,
    generate_private_key,
)

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import SampleRequest
from sidelane_cli.demo.steps.orders import CUSTOMERS

TOOL = "api__demo_balance"

_ISSUER, _AUDIENCE = "sidelane-demo-login", "sidelane-demo"
_CALL_PATH = f"/tools/{TOOL}/call"
_BALANCES = {"acct-1001": "12.50 EUR", "acct-2002": "80.00 EUR"}
_TOKEN_SECONDS = 300


def prepare_step(setup: DemoSetup) -> None:
    setup.sample.add_route("GET /login/keys", _list_signing_keys)
    setup.sample.add_route("GET /v1/accounts/(?P<account>[^/]+)/balance", _read_balance)


def run_step(context: DemoContext) -> None:
    issuer = {
        "name": "demo_customers",
        "issuer": _ISSUER,
        "audience": _AUDIENCE,
        "jwks_uri": f"{context.sample.url}/login/keys",
        "variables": {"account_id": "tenant.id"},
        "policy": {"tools": [TOOL]},
    }
    context.upsert_declaration("/api_connectors", _build_connector(context.sample.url))
    context.upsert_declaration("/issuers", issuer)
    context.print_heading(f"Customers call {TOOL} with their own JWTs")
    context.print_line("The issuer binds", issuer["variables"])

    tokens = {}
    for name, variables in CUSTOMERS.items():
        claims = {"sub": name.lower(), "tenant": {"id": variables["account_id"]}}
        tokens[name] = _sign_token(claims)
        result = context.send_request("POST", _CALL_PATH, {}, bearer=tokens[name])
        context.print_line(f"{name}'s token claims", claims)
        context.print_line("The API returned", result["content"][0]["text"])

    body = {"tool_variables": {"account_id": CUSTOMERS["Ben"]["account_id"]}}
    problem = context.send_request("POST", _CALL_PATH, body, 422, bearer=tokens["Ada"])
    context.print_line("Ada sends", body)
    context.print_line("Sidelane rejects", problem["detail"])


@cache
def _get_signing_key() -> EllipticCurvePrivateKey:
    """The key is never stored, so nobody can sign a token for the demo's issuer afterwards."""
    return generate_private_key(SECP256R1())


def _sign_token(claims: dict[str, Any]) -> str:
    claims = claims | {"iss": _ISSUER, "aud": _AUDIENCE, "exp": int(time.time()) + _TOKEN_SECONDS}
    return jwt.encode(claims, jwt.Key.load(_get_signing_key(), "ES256"), "ES256")


def _list_signing_keys(request: SampleRequest) -> tuple[int, object]:
    public_key = _get_signing_key().public_key()
    return 200, {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(public_key, as_dict=True)]}


def _read_balance(request: SampleRequest) -> tuple[int, object]:
    if balance := _BALANCES.get(request.path_values["account"]):
        return 200, {"balance": balance}
    return 404, {"error": "There is no such account."}


def _build_connector(url: str) -> dict[str, Any]:
    return {
        "name": TOOL.removeprefix("api__"),
        "description": "This customer's balance.",
        "http_url": url + "/v1/accounts/{@account_id}/balance",
        "request": {"method": "GET"},
        "call_variables": {"type": "object", "properties": {"account_id": {"type": "string"}}},
    }
