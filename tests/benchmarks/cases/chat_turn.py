"""A turn of model, tool, model on `/chat/completions`, with a model of the same API."""

from dataclasses import replace

from tests.benchmarks import model, orders
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.peers import litellm


def run(bench):
    api = bench.start_upstream(orders.handle_request)
    fake_model = bench.start_upstream(model.handle_chat_tool_turn)
    sidelane = bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(api.url))
    declaration = model.build_declaration(fake_model)
    sidelane.post_record("/models", declaration | {"provider": "openai-chat", "api_key": "unused"})
    headers = {"Authorization": f"Bearer {sidelane.key}"}
    body = {
        "model": "stand-in",
        "messages": [{"role": "user", "content": "Which orders are open?"}],
        "tools": [{"type": "tool", "name": "api__orders"}],
        "tool_variables": orders.VARIABLES,
    }
    target = BenchmarkTarget(
        "Sidelane", sidelane.pid, f"{sidelane.url}/chat/completions", headers, body, model.MARKER
    )
    sdk_headers = headers | {"x-stainless-retry-count": 0}
    targets = [
        target,
        replace(target, name="Sidelane, from an SDK", headers=sdk_headers),
        *bench.start_peers([litellm.start_chat_turn_target], api, fake_model),
    ]

    comparison = bench.compare_targets(
        "A chat completion: model, tool, model", targets, connections=8
    )
    yield comparison
    yield comparison.format_process_table(target.name)
