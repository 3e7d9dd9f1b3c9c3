import json
import logging

import pytest

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef
from sidelane_contracts.vault import Plaintexts
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_runtime.telemetry.logs import JsonFormatter

VALUE = "fake-token-0001"
CALL = ToolCall(
    caller=Caller(org="o", key="k"),
    tool="api__t",
    ref=ToolRef(org="o", id="i", version=1),
    arguments={},
    variables=Variables({"token": VALUE}),
)
SEAL = Plaintexts(org="o", owner="w", secrets={"token": Secret(VALUE)})


@pytest.mark.parametrize("message", [CALL, SEAL])
def test_only_the_wire_format_of_a_message_contains_its_values(message):
    for text in repr(message), str(message), str(message.model_dump()), message.model_dump_json():
        assert "token" in text and VALUE not in text
    assert VALUE.encode() in type(message).from_wire(message.to_wire()).to_wire()


def test_a_log_line_drops_the_text_of_libraries_and_of_exceptions():
    try:
        raise ValueError(VALUE) from KeyError(VALUE)
    except ValueError as error:
        exc_info = type(error), error, error.__traceback__
    record = logging.LogRecord("aiohttp", logging.ERROR, "client.py", 7, VALUE, (), exc_info)

    line = JsonFormatter("gateway").format(record)

    assert VALUE not in line
    assert [error["type"] for error in json.loads(line)["errors"]] == ["ValueError", "KeyError"]
