"""A turn of model, tool, model. The model has no latency, so only Sidelane is measured."""

from dataclasses import replace

from tests.benchmarks import model, orders
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.peers import litellm


def run(bench):
    api, fake_model = (
        bench.start_upstream(orders.handle_request),
        bench.start_upstream(model.handle_tool_turn),
    )
    sidelane = bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(api.url))
    sidelane.post_record("/models", model.build_declaration(fake_model) | {"api_key": "unused"})
    key = {"Authorization": f"Bearer {sidelane.key}"}
    body = {
        "model": "stand-in",
        "input": "Which orders are open?",
        "tools": [{"type": "tool", "name": "api__orders"}],
        "tool_variables": orders.VARIABLES,
    }
    sidelane_target = BenchmarkTarget(
        "Sidelane", sidelane.pid, f"{sidelane.url}/responses", key, body, model.MARKER
    )
    targets = [
        sidelane_target,
        replace(sidelane_target, name="Sidelane, store: false", body=body | {"store": False}),
        # Such a request also writes the idempotency record that deduplicates a retry.
        replace(
            sidelane_target,
            name="Sidelane, from an SDK",
            headers=key | {"x-stainless-retry-count": 0},
        ),
        *bench.start_peers([litellm.start_turn_target], api, fake_model),
    ]

    # With more connections, LiteLLM finishes no turn within the warm-up round.
    comparison = bench.compare_targets("A turn: model, tool, model", targets, connections=8)
    yield comparison
    yield comparison.format_process_table(sidelane_target.name)
