"""The jq workers and their limits."""

import asyncio

import pytest

from sidelane_core.errors import ServiceError
from sidelane_runtime.result_filters.pool import FilterError, FilterPool


@pytest.fixture
async def pool():
    pool = FilterPool()
    yield pool
    await pool.workers.close()


async def test_outputs(pool):
    document = '[{"id":10000000000000000000000001,"t":"é"},{"id":2}]'.encode()
    for source, expected in {
        "map(.id) # comment": "[10000000000000000000000001,2]",
        ".[0].t": '"é"',
        ".[] | .t": '["é",null]',
        "empty": "[]",
        "$ENV": "{}",
        "{env: .[1].input}": '{"env":null}',
        '.[0].t | test("É"; "i")': "true",
        "0 | todate": '"1970-01-01T00:00:00Z"',
    }.items():
        assert (await pool.apply_filter("org", source, document)).decode() == expected


async def test_invalid_filters_are_rejected(pool):
    for source, expected in {
        ".a |": "syntax error",
        ".)],[(.": "line 1",
        "unknown": "unknown/0 is not defined",
        "env.HOME": "env is not available",
        "input_filename": "input_filename is not available",
        "[inputs]": "inputs is not available",
        '"x" | modulemeta': "modulemeta is not available",
        "halt_error(1)": "halt_error is not available",
        'import "x" as $x; $x': "unexpected import",
        'include "x"; .': "unexpected include",
    }.items():
        with pytest.raises(ServiceError, match=expected) as error:
            await pool.check_filter("org", source)
        assert error.value.field == "result_filter"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("until(false; .)", "time limit"),
        ('[range(100) | "x" * 100000000]', "limit"),
        ('"x" * 17000000', "produced more than"),
        (". + 1", "^raised an error for this result$"),
    ],
)
async def test_failure_does_not_block_other_filters(pool, source, reason):
    # The time limit grows with the input, and encoding 17 MB takes a slow core over a second.
    padding = b" " * 2**23 if reason == "produced more than" else b""
    failing = asyncio.create_task(pool.apply_filter("org", source, b'"value"' + padding))
    assert await pool.apply_filter("other", ". + 1", b"1") == b"2"
    with pytest.raises(FilterError, match=reason):
        await failing
    assert await pool.apply_filter("org", ". + 1", b"2") == b"3"
