"""A plain GET tool, against a POST tool and against a call with every optional check."""

from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric import rsa

from tests.benchmarks import orders
from tests.benchmarks.cases.end_users import build_variables, declare_issuer
from tests.benchmarks.cases.policies import POLICIES
from tests.benchmarks.measure import BenchmarkTarget

TITLE = "Side effects and optional checks"
PLAIN, POST, CHECKED = "GET with a key", "POST with a key", "GET with a JWT, policies and budgets"


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    connector = orders.build_connector(upstream.url)
    post_connector = connector | {
        "name": "post",
        "request": connector["request"] | {"method": "POST"},
    }
    # The default organisation gets the policies, so the plain calls use another.
    key = sidelane.post_record("/organizations", {"name": "plain"})["key"]
    headers = {"Authorization": f"Bearer {key}"}
    for declaration in connector, post_connector:
        sidelane.api.post("/api_connectors", json=declaration, headers=headers).raise_for_status()
    sidelane.post_record("/api_connectors", connector)
    for index, policy in enumerate(POLICIES["100 policies, one for this tool"]):
        sidelane.post_record("/policies", {"name": f"p{index}", "effect": "deny"} | policy)
    budget = {"calls_per_day": 10**7, "requests_per_minute": 10**7}
    private_key = rsa.generate_private_key(65537, 2048)
    sign_token = declare_issuer(
        bench, sidelane, private_key, "RS256", budget | {"per_end_user": budget}
    )

    url = f"{sidelane.url}/tools/api__orders/call"
    body = {"arguments": orders.ARGUMENTS, "tool_variables": build_variables(1)}
    plain = BenchmarkTarget(PLAIN, sidelane.pid, url, headers, body, orders.MARKER)
    token_headers = {"Authorization": f"Bearer {sign_token(1)}"}
    targets = [
        plain,
        replace(plain, name=POST, url=url.replace("api__orders", "api__post")),
        replace(plain, name=CHECKED, headers=token_headers, body={"arguments": orders.ARGUMENTS}),
    ]
    yield bench.compare_targets(TITLE, targets)
