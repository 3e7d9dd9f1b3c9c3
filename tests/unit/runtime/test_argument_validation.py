import asyncio
import math
import random

import pytest

from sidelane_core.errors import ServiceError
from sidelane_runtime import argument_validation, limited_pool
from sidelane_runtime.argument_validation import (
    ValidationLimitError,
    ValidationPool,
    validate_arguments,
)
from sidelane_validation.parameters import Parameters
from sidelane_validation.schema_branches import suppress_branch_errors
from sidelane_validation.schema_cost import estimate_pattern_cost
from tests.harness.api import STRING, build_object_schema
from tests.harness.costly_schemas import (
    PASSWORD_PATTERN,
    build_filter,
    build_filter_schema,
    build_password_schema,
)

LONG_TEXT = "a" * 1_000_000
VALID_PASSWORD = {"password": "Passw0rd!"}


@pytest.fixture(autouse=True)
async def pool(monkeypatch):
    pool = ValidationPool()
    monkeypatch.setattr(argument_validation, "_pool", pool)
    yield pool
    await pool.workers.close()


async def run_validation(json_schema, arguments, org="a"):
    await validate_arguments(org, Parameters(json_schema), "t", arguments)


async def capture_error(json_schema, arguments, org="a"):
    with pytest.raises(ServiceError) as raised:
        await run_validation(json_schema, arguments, org)
    return raised.value


async def test_simple_schema_with_small_arguments_uses_no_worker(monkeypatch):
    monkeypatch.setattr(argument_validation, "_pool", None)
    json_schema = build_object_schema(
        "id",
        id={"type": "string", "pattern": "^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$"},
        limit={"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]},
        note=STRING,
    )
    await run_validation(
        json_schema, {"id": "12345678-1234-1234-1234-123456789abc", "note": "x" * 4000}
    )
    error = await capture_error(json_schema, {"limit": 0})
    assert {problem.field for problem in error.field_errors} == {"arguments.id", "arguments.limit"}


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize("node_keywords", [{}, {"unevaluatedProperties": False}])
async def test_recursive_filter_at_depth_30(keyword, node_keywords):
    json_schema = build_filter_schema(keyword, **node_keywords)
    await run_validation(json_schema, build_filter(30, "name"))
    error = await capture_error(json_schema, build_filter(30, 1))
    assert error.field == "arguments.filter"
    assert keyword in error.summary


async def test_max_length_is_reported_without_running_the_lookahead():
    error = await capture_error(build_password_schema(maxLength=64), {"password": LONG_TEXT})
    assert error.field == "arguments.password"
    assert "longer than 64" in error.message


def build_duplicating_schema():
    items = {"type": "array", "items": {"$ref": "#/$defs/node"}}
    definitions = {"node": {"allOf": [items, items, items]}}
    return build_object_schema(tree={"$ref": "#/$defs/node"}) | {"$defs": definitions}


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else 1


EXCEEDING_CASES = {
    "lookahead": (
        build_password_schema(),
        {"password": LONG_TEXT, "note": LONG_TEXT + "a"},
        "arguments.password",
    ),
    "patternProperties": (
        {"patternProperties": {PASSWORD_PATTERN: STRING}},
        {LONG_TEXT: 1},
        "arguments",
    ),
    "propertyNames": (
        build_object_schema(labels={"propertyNames": {"pattern": PASSWORD_PATTERN}}),
        {"labels": {LONG_TEXT: 1}},
        "arguments.labels",
    ),
    "backreference": (
        build_object_schema(words={"items": {"not": {"pattern": r"^(a|aa)+\1$"}}}),
        {"words": ["a" * 17 + "b"] * 100_000},
        "arguments.words",
    ),
    "large automaton": (
        build_object_schema(text={"pattern": "(a|b)*a[ab]{900}c"}),
        {"text": random.Random(0).randbytes(1_000_000).translate(b"ab" * 128).decode()},
        "arguments.text",
    ),
    "uniqueItems": (
        build_object_schema(ids={"uniqueItems": True}),
        {"ids": [2**70 + index for index in range(20_000)]},
        "arguments.ids",
    ),
    "allOf": (build_duplicating_schema(), {"tree": build_nested_list(30)}, "arguments.tree"),
}


@pytest.mark.parametrize("case", EXCEEDING_CASES)
async def test_exceeding_a_limit_names_the_field_and_later_calls_succeed(case):
    json_schema, arguments, expected_field = EXCEEDING_CASES[case]
    error = await capture_error(json_schema, arguments)
    assert isinstance(error, ValidationLimitError)
    assert (error.status, error.field) == (422, expected_field)
    assert "aaaa" not in error.message
    await run_validation(build_password_schema(), VALID_PASSWORD)


async def test_large_arguments_are_validated():
    json_schema = build_object_schema(ids={"items": {"type": "integer"}, "uniqueItems": True})
    await run_validation(json_schema, {"ids": list(range(200_000))})
    error = await capture_error(
        build_object_schema(ids={"items": STRING}), {"ids": [1] * 1_000_000}
    )
    assert error.field == "arguments.ids.0"


@pytest.mark.timing
async def test_queued_jobs_of_one_organization_do_not_block_another():
    json_schema = build_password_schema()
    await run_validation(json_schema, VALID_PASSWORD, org="b")
    slow_calls = [
        asyncio.create_task(capture_error(json_schema, {"password": LONG_TEXT})) for _ in range(8)
    ]
    await asyncio.sleep(0)
    await run_validation(json_schema, VALID_PASSWORD, org="b")
    assert not any(call.done() for call in slow_calls)
    for call in slow_calls:
        call.cancel()
    await asyncio.wait(slow_calls)
    await run_validation(json_schema, VALID_PASSWORD)


async def test_queue_timeout_is_overloaded_and_does_not_cancel_the_running_job(monkeypatch):
    # Start the worker first, so that only the queue can exceed the timeout.
    await run_validation(build_password_schema(), VALID_PASSWORD)
    monkeypatch.setattr(limited_pool, "_QUEUE_TIMEOUT_SECONDS", 0.1)
    calls = [capture_error(build_password_schema(), {"password": LONG_TEXT}) for _ in range(2)]
    errors = await asyncio.gather(*calls)
    assert [error.code for error in errors] == ["invalid_arguments", "overloaded"]


async def test_organizations_share_a_bounded_number_of_workers(pool):
    json_schema = build_password_schema()
    await asyncio.gather(
        *(run_validation(json_schema, VALID_PASSWORD, str(org)) for org in range(12))
    )
    assert pool.workers.worker_count <= 4


@pytest.mark.parametrize(
    "pattern", ["(?=a)", "(?<!a)b", r"(a)\1", r"(?<x>a)\k<x>", "(?>a)", "a*+", r"\ba", "a)", "[]"]
)
def test_pattern_that_may_backtrack_has_infinite_cost(pattern):
    assert estimate_pattern_cost(pattern) == math.inf


def test_nested_repetitions_multiply_the_pattern_cost():
    assert estimate_pattern_cost("((a{100}){100}){100}") > 100_000


@pytest.mark.parametrize(
    "json_schema",
    [
        {"$ref": "#"},
        {"$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"}},
        {"$ref": "#node", "$defs": {"node": {"$anchor": "node"}}},
        {"$defs": {"a": {}}, "items": {"$id": "urn:nested", "$ref": "#/$defs/a"}},
        {"dependencies": {"a": {"propertyNames": {"format": "regex"}}}},
    ],
)
def test_schema_without_a_static_bound_has_infinite_cost(json_schema):
    assert Parameters(json_schema).cost_per_byte == math.inf


def generate_schema(generator, depth):
    if depth == 0:
        leaves = [STRING, {}, {"required": ["a"]}, {"const": {"anyOf": [1]}}]
        return generator.choice(leaves)
    children = [generate_schema(generator, depth - 1) for _ in range(2)]
    keyword = generator.choice(["anyOf", "oneOf", "allOf", "properties"])
    value = dict(zip(["a", "enum"], children, strict=True)) if keyword == "properties" else children
    return {keyword: value} | generator.choice([{}, {}, {"unevaluatedProperties": False}])


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
def test_suppressing_branch_errors_preserves_the_verdict(draft):
    generator = random.Random(0)
    values = ["x", 1, {}, {"a": "x"}, {"a": {"a": 1}, "enum": "x"}, {"anyOf": [1]}]
    for _ in range(200):
        branches = [generate_schema(generator, 3), generate_schema(generator, 2)]
        reference = {"$ref": "#/properties/x/oneOf/1"}
        json_schema = draft | {"properties": {"x": {"oneOf": branches}, "y": reference}}
        original = Parameters(json_schema)
        rewritten = Parameters(suppress_branch_errors(json_schema))
        for arguments in ({name: value} for name in "xy" for value in values):
            assert rewritten.is_valid(arguments) == original.is_valid(arguments)


@pytest.mark.parametrize("description", ["", "x" * 4096])
async def test_unusable_schema_is_reported_from_the_worker(description):
    error = await capture_error({"$ref": "#/missing", "description": description}, {})
    assert (error.code, error.field) == ("invalid_request", "parameters")
