import pytest

from sidelane_cli.contracts.bus import list_subjects
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp import build_replica_call_subject


class ExtendedResult(ToolResult):
    note: str | None = None


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (ToolResult(), b"2 \n[]"),
        (ToolResult(content=b"[\n]", structured=b"1", error="http_500"), b"3 http_500\n[\n]1"),
    ],
)
def test_result_encoding_is_stable(result, expected):
    assert result.to_wire() == expected
    assert ToolResult.from_wire(expected) == result


@pytest.mark.parametrize("error", [None, "timeout"])
def test_result_can_gain_a_field_during_a_rolling_upgrade(error):
    fields = {"content": b"[1]", "structured": b"{}", "error": error}
    result, extended = ToolResult(**fields), ExtendedResult(**fields, note="a\tb\nc")
    assert ExtendedResult.from_wire(extended.to_wire()) == extended
    assert ToolResult.from_wire(extended.to_wire()) == result
    assert ExtendedResult.from_wire(result.to_wire()) == ExtendedResult(**fields)


def test_every_tool_call_subject_has_side_effects():
    call_subjects = [subject for subject in list_subjects() if subject.request is ToolCall]
    assert call_subjects
    for subject in *call_subjects, build_replica_call_subject("replica"):
        assert subject.has_side_effects, subject.name
