"""The cost of policies for a call of a connector. Each target has its own organisation."""

from tests.benchmarks import orders
from tests.benchmarks.measure import BenchmarkTarget

POLICY_COUNT = 100


def build_policies(other_policy):
    """Build one policy that is evaluated for the connector, and `other_policy(n)` for the rest."""
    evaluated = {"tools": ["api__orders"], "when": "arguments.status == 'deleted'"}
    return [evaluated, *map(other_policy, range(1, POLICY_COUNT))]


POLICIES = {
    "No policy": [],
    "100 policies, one for this tool": build_policies(
        lambda n: {"tools": [f"api__other{n}*"], "when": f"arguments.amount > {n}"}
    ),
    "100 policies, all for this tool": build_policies(
        lambda n: {"tools": ["*"], "when": f"arguments.status == 'state{n}'"}
    ),
    "A policy that reads the mark": [{"tools": ["*"], "when": "conversation.untrusted"}],
    "A policy that sets the mark": [{"tools": ["*"], "effect": "mark_untrusted"}],
}


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    url = f"{sidelane.url}/tools/api__orders/call"
    body = {"arguments": orders.ARGUMENTS, "tool_variables": orders.VARIABLES}
    targets = []
    for index, (name, policies) in enumerate(POLICIES.items()):
        key = sidelane.post_record("/organizations", {"name": f"org{index}"})["key"]
        headers = {"Authorization": f"Bearer {key}"}
        records = [("/api_connectors", orders.build_connector(upstream.url))]
        records += [
            ("/policies", {"name": f"p{n}", "effect": "deny"} | policy)
            for n, policy in enumerate(policies)
        ]
        for path, record in records:
            sidelane.api.post(path, json=record, headers=headers).raise_for_status()
        targets.append(BenchmarkTarget(name, sidelane.pid, url, headers, body, orders.MARKER))
    yield bench.compare_targets("A connector call under policies", targets)
