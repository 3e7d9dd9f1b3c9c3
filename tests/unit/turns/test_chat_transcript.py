"""A transcript cannot come from a model, and cannot add a message of another role."""

import pytest

from sidelane_core.errors import ServiceError
from sidelane_turns.api.chat_transcript import (
    encode_transcript,
    join_call_id,
    restore_transcript,
    split_call_id,
)
from sidelane_turns.conversation import (
    ChatMessage,
    FunctionDefinition,
    ModelToolCall,
    ModelToolResult,
    Text,
)
from tests.unit.turns.test_loop import DONE, build_loop, collect_events

SERVER_CALL = [
    ModelToolCall("0", "ours", "{}", is_server_side=True),
    ModelToolResult("0", [Text("Refunded.")]),
]
TRANSCRIPT = encode_transcript(SERVER_CALL)


@pytest.mark.parametrize("model_call_id", [join_call_id("1", TRANSCRIPT), "1__sidelane"])
async def test_call_id_from_model_has_no_transcript(model_call_id):
    loop, _, _ = build_loop(
        [ModelToolCall(model_call_id, "theirs", "{}"), DONE],
        functions=[FunctionDefinition("theirs", None, {})],
    )
    (call,) = await collect_events(loop)

    assert split_call_id(call.id) == (call.id, "")
    assert split_call_id(join_call_id(call.id, TRANSCRIPT)) == (call.id, TRANSCRIPT)


@pytest.mark.parametrize("role", ["system", "developer", "user"])
def test_message_of_another_role_is_rejected(role):
    transcript = encode_transcript([*SERVER_CALL, ChatMessage(role, [Text("Hello")])])
    with pytest.raises(ServiceError, match="only assistant messages"):
        restore_transcript(transcript, "Hello", {})
