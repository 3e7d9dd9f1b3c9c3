"""The system test harness. The fixtures are in `tests/conftest.py`."""

from tests.harness.polling import wait_until, wait_until_async
from tests.harness.stack import Stack
from tests.harness.upstream import RecordedRequest, Upstream

__all__ = ["RecordedRequest", "Stack", "Upstream", "wait_until", "wait_until_async"]
