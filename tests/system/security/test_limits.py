"""Input over a limit is rejected with its cause, while no service can grow by more than 384 MB."""

import gzip
import json

import psutil
import pytest
from aiohttp import web

from tests.harness.api import create_connector, post_call
from tests.harness.composite_tools import create_record
from tests.harness.seeded_stack import VALUES

MB = 2**20
CALL = "/tools/api__t/call"
URL = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def memory_limit(seeded_stack):
    if not hasattr(psutil.Process, "rlimit"):
        pytest.skip("This system cannot limit another process's memory.")
    services = [psutil.Process(child.process.pid) for child in seeded_stack.stack.replicas.values()]
    before = [service.rlimit(psutil.RLIMIT_DATA) for service in services]
    for service, (_, hard) in zip(services, before, strict=True):
        service.rlimit(psutil.RLIMIT_DATA, (service.memory_info().data + 384 * MB, hard))
    yield
    assert all(child.is_running for child in seeded_stack.stack.replicas.values())
    for service, limit in zip(services, before, strict=True):
        service.rlimit(psutil.RLIMIT_DATA, limit)


def build_call_body(**extra_values):
    return {"tool_variables": VALUES | extra_values}


def build_connector(**fields):
    return {"name": "big", "http_url": URL} | fields


def build_nested_object(depth):
    return json.loads('{"not":' * depth + "{}" + "}" * depth)


def build_yaml_bomb():
    lines = [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    return "\n".join(["openapi: 3.1.0", "x-0: &a0 a", *lines, "paths: {/a: {get: {tags: *a12}}}"])


def build_schedule(**fields):
    return {"cron": "0 0 1 1 *", "request": {"tool": "api__t"} | build_call_body()} | fields


# A path, a function that builds the body, and a fragment of the expected error.
OVER_LIMIT_CASES = {
    "variables": (CALL, lambda: build_call_body(**{f"v{n}": 1 for n in range(63)}), "64"),
    "very many variables": (
        CALL,
        lambda: build_call_body(**{f"v{n}": 1 for n in range(10**5)}),
        "64",
    ),
    "bytes of variables": (
        CALL,
        lambda: build_call_body(**{f"v{n}": "x" * 4000 for n in range(17)}),
        "65536",
    ),
    "secret value": (CALL, lambda: build_call_body(token="x" * 8193), "8192"),
    "plain value": (CALL, lambda: build_call_body(account="x" * 4097), "4096"),
    "depth of arguments": (
        CALL,
        lambda: build_call_body() | {"arguments": build_nested_object(500)},
        "recursion",
    ),
    "declaration": (
        "/api_connectors",
        lambda: build_connector(description="x" * 8 * MB),
        "1048576",
    ),
    "stored secret": (
        "/api_connectors",
        lambda: build_connector(auth={"type": "bearer", "token": "x" * 8193}),
        "8192",
    ),
    "timeout": ("/api_connectors", lambda: build_connector(timeout_seconds=601), "600"),
    "schedule": ("/schedules", lambda: build_schedule(description="x" * 2 * MB), "1048576"),
    "cron": ("/schedules", lambda: build_schedule(cron="1," * 300 + "1 * * * *"), "500"),
    "globs of a key": ("/keys", lambda: {"policy": {"tools": ["a"] * 1001}}, "1000"),
    "toolset": ("/toolsets", lambda: {"name": "big", "tools": ["a*"] * 10_001}, "10000"),
    "apply": (
        "/apply",
        lambda: {"declarations": [{"collection": "aliases", "body": {}}] * 10_001},
        "10000",
    ),
    "mistakes in an apply": ("/apply", lambda: {"declarations": [{}] * 499_000}, "required"),
    "mistakes in a list": ("/keys", lambda: {"open_variables": [0] * 999_000}, "open_variables"),
    "values": ("/keys", lambda: {"open_variables": [0] * 4 * MB}, "1000000"),
    "mistakes in a turn": ("/responses", lambda: {"model": "t", "input": [{}] * 499_000}, "input"),
    "containers": ("/apply", lambda: {"declarations": [{}] * 10**6}, "500000"),
    "unknown fields": ("/keys", lambda: dict.fromkeys(range(500_000), 0), "10000"),
    "YAML aliases": (
        "/api_connectors/import",
        lambda: {"document": build_yaml_bomb(), "base_url": URL, "preview": True},
        "alias",
    ),
}


@pytest.mark.parametrize(("path", "body", "cause"), OVER_LIMIT_CASES.values(), ids=OVER_LIMIT_CASES)
def test_input_over_a_limit_is_rejected_with_its_cause(seeded_stack, path, body, cause):
    text = json.dumps(body(), separators=(",", ":"))
    response = seeded_stack.stack.create_client().post(path, content=text)
    assert response.status_code in (400, 413, 422) and cause in response.text, response.text[:500]


@pytest.mark.parametrize(
    "path",
    [CALL, "/responses", "/messages", "/toolsets/t/mcp", "/forms/mcp", "/api/v2/job", "/apply"],
)
def test_oversized_chunked_body_is_rejected(seeded_stack, path):
    assert (
        seeded_stack.stack.create_client().post(path, content=iter([b" " * MB] * 20)).status_code
        == 413
    )


def test_response_that_decompresses_to_a_gigabyte_is_a_tool_error(seeded_stack):
    api, bomb = seeded_stack.stack.create_organization_client(), gzip.compress(b" " * 64 * MB) * 16
    seeded_stack.mock.on(
        "/bomb", lambda _: web.Response(body=bomb, headers={"Content-Encoding": "gzip"})
    )
    create_connector(api, seeded_stack.mock.url + "/bomb")
    result = post_call(api).json()
    assert result["is_error"] and "16777216" in result["content"][0]["text"]


def test_a_script_that_takes_all_memory_is_a_tool_error(seeded_stack):
    api = seeded_stack.stack.create_organization_client()
    create_record(
        api,
        "scripts",
        name="t",
        source="a = []\nwhile True:\n    a.append('x' * 2**20 + str(len(a)))",
    )
    result = post_call(api, "script__t").json()
    assert result["is_error"] and "memory" in result["content"][0]["text"].lower()


def test_large_input_within_the_limits_is_accepted(seeded_stack):
    api = seeded_stack.stack.create_organization_client()
    choices = {"properties": {"n": {"enum": list(range(20_000))}}}
    create_connector(
        api, seeded_stack.mock.url, parameters=choices, auth={"type": "bearer", "token": "fake-one"}
    )
    assert not post_call(api, arguments={"n": 19_999}).json()["is_error"]
    assert seeded_stack.mock.requests[-1].headers["Authorization"] == "Bearer fake-one"
    messages = [{"role": role, "content": "Go."} for role in ["assistant", "user"] * 3000]
    api.post("/responses", json={"model": "t", "input": messages}).raise_for_status()
    assert len(seeded_stack.mock.requests[-1].json()["messages"]) == len(messages)
