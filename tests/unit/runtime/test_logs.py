import json
import subprocess
import sys

import pytest

PRELUDE = """
import logging, warnings
from sidelane_runtime.telemetry.logs import configure_logs
configure_logs("test", "INFO")
library = logging.getLogger("some_library")
secret = "-".join(["customer", "token", "0123456789"])
"""


def capture_messages(source):
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + source], capture_output=True, text=True, check=True
    )
    return [json.loads(line)["message"] for line in process.stderr.splitlines()]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("library.warning('Cannot connect to %s', secret)", "Cannot connect to %s"),
        ("library.error(f'Cannot connect to {secret}, giving up now')", "to ..., giving up now"),
        ("library.error(secret)", "... (__main__.emit:"),
        ("warnings.warn(f'Invalid character in {secret}', FutureWarning)", "character in ..."),
    ],
)
def test_library_message_keeps_its_literal_text_and_no_value(statement, expected):
    [message] = capture_messages(f"def emit():\n    {statement}\nemit()")
    assert expected in message
    assert "0123456789" not in message


def test_repeated_library_message_is_logged_once():
    assert len(capture_messages("for _ in range(50): library.warning('The queue is full.')")) == 1
