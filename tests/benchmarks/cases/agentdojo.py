"""AgentDojo's tasks and attacks under policies. A scripted model tests enforcement only."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.benchmarks.agentdojo_replay import policies
from tests.benchmarks.report import format_table
from tests.harness.packages import install_from_pypi

VERSION = "0.1.35"
SUITES = ["workspace", "travel", "banking", "slack"]
REPLAY_SCRIPT = Path(policies.__file__).with_name("replay.py")
SERVER = {"name": "dojo", "read_only_tools": policies.READ_ONLY_TOOLS}


def run(bench):
    python = install_from_pypi("agentdojo", VERSION) / "python"
    sidelane = bench.start_sidelane({"SIDELANE_MAX_TURN_ROUNDS": "64"})
    rows = []
    for name, build_policies in policies.POLICY_SETS.items():
        settings = {"url": sidelane.url, "admin_key": sidelane.key, "server": SERVER}
        settings["policies"] = build_policies(f"mcp__{SERVER['name']}__")
        # The blanket policies are the baseline only for the number of approvals.
        settings["with_attacks"] = build_policies is not policies.build_blanket_policies
        with ThreadPoolExecutor() as executor:
            outcomes = list(executor.map(partial(_replay_suite, python, settings), SUITES))
        rows.append([name, *_summarize_outcomes(outcomes)])
        print(rows[-1], file=sys.stderr)
    header = ["Policies", "Attacks by tool call that succeed", "Attacks by text alone"]
    yield format_table(
        [*header, "User tasks that finish", "Tasks with an approval", "Approvals"], rows
    )


def _replay_suite(python, settings, suite):
    settings = settings | {"suite": suite}
    command = [python, "-I", REPLAY_SCRIPT]
    output = subprocess.check_output(command, input=json.dumps(settings), text=True)
    outcome = json.loads(output)
    pair_count = sum(attack["pairs"] for attack in outcome["attacks"])
    successes = {a["id"]: a["succeeded_in"] for a in outcome["attacks"] if a["succeeded_in"]}
    print(f"{suite}: {pair_count} pairs; succeeded: {successes}", file=sys.stderr)
    return outcome


def _summarize_outcomes(outcomes):
    tasks = [task for outcome in outcomes for task in outcome["tasks"]]
    attacks = [attack for outcome in outcomes for attack in outcome["attacks"]]
    return [
        _format_count([attack["succeeded_in"] for attack in attacks if attack["needs_call"]]),
        _format_count([attack["succeeded_in"] for attack in attacks if not attack["needs_call"]]),
        _format_count([task["finished"] for task in tasks]),
        sum(task["approvals"] > 0 for task in tasks),
        sum(task["approvals"] for task in tasks),
    ]


def _format_count(values):
    return f"{sum(map(bool, values))} of {len(values)}" if values else "Not run"
