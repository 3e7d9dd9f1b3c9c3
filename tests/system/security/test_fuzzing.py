"""Schemathesis makes valid and invalid requests from the OpenAPI document. None may get a 500."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.packages import install_from_pypi
from tests.harness.seeded_stack import open_seeded_stack
from tests.harness.stack import build_clean_environment

SHORT = ["--phases=fuzzing", "--max-examples=3"]
LONG = ["--phases=coverage,fuzzing", "--max-examples=25"]


def run_fuzzer(program, seeded_stack, directory, options):
    paths = seeded_stack.stack.create_client().get("/openapi.json").json()["paths"]
    env = build_clean_environment() | {
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py")),
        "MOCK_PORT": str(seeded_stack.mock.port),
        "REAL_PATH_VALUES": json.dumps(
            {path: seeded_stack.get_path_values(path) for path in paths}
        ),
    }
    command = [
        *(program, "run", f"{seeded_stack.stack.url}/openapi.json", "--seed=1", "--mode=all"),
        *("--checks=no_internal_error", "--suppress-health-check=all", "--warnings=off"),
        *("--no-shrink", "--max-redirects=0", "--request-timeout=60"),
        # A stream of events has no end, and takes no input.
        "--exclude-path=/events",
        f"--header=Authorization: Bearer {seeded_stack.stack.admin_key}",
    ]
    process = subprocess.run(
        [*command, *options], env=env, cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(SHORT, id="short", marks=pytest.mark.timeout(600)),
        pytest.param(LONG, id="long", marks=[pytest.mark.slow, pytest.mark.timeout(3600)]),
    ],
)
def test_no_request_gets_a_500(servers, tmp_path, options):
    program = install_from_pypi("schemathesis", "4.32.5") / "schemathesis"
    with open_seeded_stack(servers, tmp_path) as world:
        for method_option in "--exclude-method=DELETE", "--include-method=DELETE":
            run_fuzzer(program, world, tmp_path, [*options, method_option])

        logs = "".join(map(world.stack.read_log, world.stack.replicas))
        assert not [line for line in logs.splitlines() if '"level": "ERROR"' in line]
        # The requests passed authentication and reached the handlers.
        statuses = set(re.findall(r'status="(\d+)"', world.stack.scrape_metrics("gateway")))
        assert statuses >= {"200", "201", "204", "404", "422"}
        assert world.stack.create_client().get("/status").status_code == 200
