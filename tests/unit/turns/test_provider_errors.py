import json

import pytest

from sidelane_core.errors import ServiceError
from sidelane_turns import loop
from sidelane_turns.conversation import Delta, RequestAccepted
from sidelane_turns.providers.errors import (
    extract_error_message,
    raise_for_error,
)
from tests.unit.turns.test_loop import CALL, DONE, TEXT_RESPONSE, build_loop, collect_events

CAUSE = "Unknown field colour"
ERROR = {"error": {"message": CAUSE}}


@pytest.mark.parametrize(
    "body",
    [
        [ERROR],
        {"error": CAUSE},
        {"errors": [{"message": CAUSE}]},
        {"error": {"message": json.dumps(ERROR)}},
        {"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps([ERROR])}}},
        {"object": "error", "message": {"detail": [{"loc": ["body", 0], "msg": CAUSE}]}},
    ],
)
def test_nested_cause_is_extracted(body):
    assert extract_error_message(body).endswith(CAUSE)


@pytest.mark.parametrize(
    ("fields", "expected_code"),
    [
        ({"type": "overloaded_error"}, "overloaded"),
        ({"code": "rate_limit_exceeded"}, "rate_limited"),
        ({"code": 503}, "overloaded"),
        ({"code": ["unexpected"]}, "upstream_failed"),
    ],
)
def test_error_inside_successful_response_is_classified(fields, expected_code):
    with pytest.raises(ServiceError, match=CAUSE) as exc_info:
        raise_for_error({"error": ERROR["error"] | fields})
    assert exc_info.value.code == expected_code


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []

    async def record_delay(seconds):
        recorded_delays.append(seconds)

    monkeypatch.setattr(loop.asyncio, "sleep", record_delay)
    return recorded_delays


async def test_retry_waits_for_retry_after_up_to_limit(delays):
    def build_busy_loop(seconds):
        busy = [ServiceError("rate_limited", "Busy.", retry_after=seconds)]
        return build_loop([CALL, DONE], busy, TEXT_RESPONSE)[0]

    await collect_events(build_busy_loop(5))
    with pytest.raises(ServiceError):
        await collect_events(build_busy_loop(61))
    assert delays == [5]


async def test_overload_inside_stream_is_retried_only_before_output(delays):
    overloaded = ServiceError("overloaded", "Busy.")
    await collect_events(build_loop([RequestAccepted(), overloaded], TEXT_RESPONSE)[0])
    with pytest.raises(ServiceError):
        await collect_events(build_loop([Delta("text", "Hi"), overloaded], TEXT_RESPONSE)[0])
    assert len(delays) == 1
