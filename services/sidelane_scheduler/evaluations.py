"""The worker for evaluations. It executes each scenario of a suite as one turn of the agent."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.evaluations import EVALUATION, EvaluationInput
from sidelane_contracts.turns import RUN_TURN, TURN_TIMEOUT_SECONDS, TurnCall
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_protocols.final_text import FinalTextCollector
from sidelane_runs import RunClient, RunContext, start_worker
from sidelane_runtime.argument_validation import ValidationLimitError, validate_arguments
from sidelane_tools.tool_names import find_unknown_tools
from sidelane_tools.tool_selection import select_tools
from sidelane_validation.agent import CALL_TOOL, START_TASK, Agent
from sidelane_validation.evaluation import Expectation, RecordedCall, Scenario

JsonObject = dict[str, Any]

_MAX_CONCURRENT_SCENARIOS = 4


async def start_evaluations(runs: RunClient) -> None:
    await start_worker(runs, EVALUATION, _run_evaluation)


async def _run_evaluation(context: RunContext[EvaluationInput]) -> JsonObject:
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_SCENARIOS)
    counts = {"total": len(context.input.scenarios), "passed": 0, "failed": 0}
    await context.runs.runtime.registry.sync()
    full_names = _map_exposed_names(context)
    secrets: dict[str, dict[str, str]] = defaultdict(dict)
    for path, secret in context.secrets.items():
        scenario_id, _, name = path.partition("/")
        secrets[scenario_id][name] = secret.reveal()

    async def run_scenario(scenario_id: str, scenario: Scenario) -> JsonObject:
        async with semaphore:
            variables = Variables(
                scenario.tool_variables | secrets[scenario_id], frozenset(secrets[scenario_id])
            )
            outcome = await _evaluate_scenario(
                context, scenario, context.variables | variables, full_names
            )
        counts["passed" if outcome["passed"] else "failed"] += 1
        await context.update_public_fields({"progress": counts})
        return {"id": scenario_id, "name": scenario.name, **outcome}

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run_scenario(*item)) for item in context.input.scenarios.items()]
    return {"agent": context.input.agent, **counts, "scenarios": [task.result() for task in tasks]}


def _map_exposed_names(context: RunContext[EvaluationInput]) -> dict[str, str]:
    """Return the full name of each of the agent's tools, by exposed name."""
    catalog, org = context.runs.tools.catalog, context.run.org
    agent = catalog.registry.get_record(Agent, org, context.input.agent)
    selection = select_tools(catalog, org, agent.spec.tools if agent else (), lambda _: True)
    return {name: tool.name for name, tool in selection.tools.items()}


async def _evaluate_scenario(
    context: RunContext[EvaluationInput],
    scenario: Scenario,
    variables: Variables,
    full_names: Mapping[str, str],
) -> JsonObject:
    calls: list[RecordedCall]
    try:
        response = await _execute_turn(context, scenario, variables)
    except ServiceError as error:
        output_text, calls, failures = None, [], [f"The turn failed: {error.summary}"]
    else:
        output_text, calls = _parse_output(response["output"], full_names)
        pattern_error = await _find_pattern_error(context.run.org, scenario.expect, output_text)
        failures = list(scenario.expect.iter_failures(output_text, calls, pattern_error))
        if details := response.get("incomplete_details"):
            failures.insert(0, f"The turn is incomplete: {details['reason']}.")
    unknown = find_unknown_tools(
        context.runs.tools.catalog, context.run.org, scenario.expect.tools_not_called
    )
    failures += [f"expect.tools_not_called: there is no tool {name}." for name in unknown]
    return {
        "passed": not failures,
        "reason": " ".join(failures) or "Every expectation held.",
        "output": output_text,
        "tool_calls": [
            {"name": call.name, "arguments": call.arguments, "failed": call.failed}
            for call in calls
        ],
    }


async def _find_pattern_error(org: str, expectation: Expectation, output_text: str) -> str | None:
    if expectation.matches is None:
        return None
    try:
        await validate_arguments(
            org, expectation.pattern, "expect.matches", {"answer": output_text}
        )
    except ValidationLimitError:
        return f"Matching the answer against {expectation.matches} exceeded the time limit."
    except ServiceError as error:
        if error.code != "invalid_arguments":
            return f"expect.matches was not evaluated: {error.message}"
        return f"The answer does not match {expectation.matches}."
    return None


async def _execute_turn(
    context: RunContext[EvaluationInput], scenario: Scenario, variables: Variables
) -> JsonObject:
    agent = {"name": context.input.agent, "variables": scenario.agent_variables}
    body = {"agent": agent, "input": scenario.input, "store": False}
    if context.input.model:
        body["model"] = context.input.model
    turn = TurnCall(caller=await context.get_caller(), body=body, variables=variables)
    reply = await context.runs.runtime.bus.request(RUN_TURN, turn, TURN_TIMEOUT_SECONDS)
    response: JsonObject = from_json(reply.data)
    return response


def _parse_output(
    output: list[JsonObject], full_names: Mapping[str, str]
) -> tuple[str, list[RecordedCall]]:
    """Return the text after the last tool call in `output`, and all tool calls."""
    final_text = FinalTextCollector()
    calls = []
    for item in output:
        if item["type"] == "mcp_call":
            calls.append(_parse_call(item, full_names))
            final_text.add_tool_call()
        elif item["type"] == "message":
            for part in item["content"]:
                final_text.add_text(part.get("text") or part.get("refusal", ""))
    return final_text.get_text(), calls


def _parse_call(item: JsonObject, full_names: Mapping[str, str]) -> RecordedCall:
    """Parse `item`. A call through tool search, or as a task, counts as a call of its target."""
    name, arguments = item["name"], None
    with suppress(ValueError):
        arguments = from_json(item["arguments"])
    if name in (CALL_TOOL, START_TASK) and isinstance(arguments, dict):
        name, arguments = str(arguments.get("tool", name)), arguments.get("arguments")
    arguments = arguments if isinstance(arguments, dict) else {}
    other_names = (item["name"], full_names.get(name, name))
    return RecordedCall(name, arguments, bool(item.get("error")), other_names)
