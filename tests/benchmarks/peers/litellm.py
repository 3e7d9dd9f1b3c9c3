import json
import secrets

import httpx

from sidelane_cli.errors import CommandError
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from tests.benchmarks import model, orders
from tests.benchmarks.measure import SERIAL, BenchmarkTarget
from tests.harness.packages import install_from_pypi

VERSION = "1.108.22"
NAME = f"LiteLLM {VERSION}"

_LOCAL_COPIES = (
    *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
    *("BLOG_POSTS", "POLICY_TEMPLATES"),
)
# Without these variables, LiteLLM makes outbound requests at startup.
_ENV = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_COPIES} | {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}


def start_turn_target(bench, api, fake_model):
    return _start_target(bench, api, fake_model, "/v1/responses", {"input": model.QUESTION})


def start_chat_turn_target(bench, api, fake_model):
    fields = {"messages": [{"role": "user", "content": model.QUESTION}]}
    return _start_target(bench, api, fake_model, "/v1/chat/completions", fields)


def _start_target(bench, api, fake_model, path, input_fields):
    key, port = f"sk-{secrets.token_hex(16)}", find_free_port()
    spec, config = bench.directory / "orders.json", bench.directory / "litellm.yaml"
    spec.write_text(json.dumps(orders.build_openapi_document()))
    provider = {"model": "openai/stand-in", "api_base": fake_model.url, "api_key": "unused"}
    tools = {"url": api.url, "spec_path": str(spec), "transport": "http"}
    settings = {
        "model_list": [{"model_name": "stand-in", "litellm_params": provider}],
        "mcp_servers": {"api": tools | {"extra_headers": ["X-Customer-Token"]}},
        "general_settings": {"master_key": key},
    }
    config.write_text(json.dumps(settings))
    # It does not install on Python 3.15.
    program = install_from_pypi("litellm", VERSION, "[proxy]", python="python3.14") / "litellm"
    command = [program, "--config", config, "--host", LOOPBACK, "--port", port]
    server = bench.start_server("litellm", command, port, _ENV)
    tool = {"type": "mcp", "server_label": "api", "server_url": "litellm_proxy/mcp/api"}
    target = BenchmarkTarget(
        NAME,
        server.pid,
        server.url + path,
        {"Authorization": f"Bearer {key}", "X-Customer-Token": orders.TOKEN},
        {
            "model": "stand-in",
            **input_fields,
            "tools": [tool | {"require_approval": "never"}],
        },
        model.MARKER,
    )
    # Its first turn imports more code, which takes longer than the warm-up round.
    body = json.dumps(target.body).replace(SERIAL, "00000000")
    headers = {name: text.replace(SERIAL, "00000000") for name, text in target.headers.items()}
    first_response = httpx.post(
        target.url, content=body, headers=headers, timeout=120, trust_env=False
    )
    if model.MARKER not in first_response.text:
        raise CommandError(f"{NAME} did not finish a turn: {first_response.text[:1000]}")
    return target
