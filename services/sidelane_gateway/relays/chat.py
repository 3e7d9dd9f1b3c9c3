"""`/chat`: messages to the assistant, and job launches from the chat."""

from typing import Any

from fastapi import Depends
from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.assistant import (
    ASSISTANT_TIMEOUT_SECONDS,
    RUN_ASSISTANT,
    AssistantRequest,
    ChatAnswer,
    ChatRequest,
)
from sidelane_contracts.forms_api.operations import LAUNCH_FROM_CHAT
from sidelane_contracts.forms_api.responses import LaunchedJob
from sidelane_core.errors import ServiceError
from sidelane_gateway.http.dependencies import (
    Authenticated,
    HttpContextDep,
)
from sidelane_gateway.http.routing import JsonBody, create_router
from sidelane_gateway.relays.jobs import call_forms

router = create_router(prefix="/chat", tags=["forms"])


class ChatLaunch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    form: str
    values: dict[str, Any] = Field({}, repr=False)
    storedJob: dict[str, Any] | None = None
    tool_variables: Any = Field(None, repr=False)
    expectedPayloadHash: str = Field(description="The hash of the approved payload.")
    formFingerprint: str = Field(description="The fingerprint of the form at approval.")


async def _require_call_scope(identity: Authenticated) -> None:
    identity.caller.require_scope("call")


@router.post("", operation_id="chat_chat_post", dependencies=[Depends(_require_call_scope)])
async def send_chat_message(
    context: HttpContextDep, identity: Authenticated, body: JsonBody[ChatRequest]
) -> ChatAnswer:
    bus, request = context.gateway.runtime.bus, AssistantRequest(caller=identity.caller, chat=body)
    # A disconnect cancels the request, and with it the assistant's current turn.
    with context.cancel_on_disconnect():
        return await bus.request(RUN_ASSISTANT, request, ASSISTANT_TIMEOUT_SECONDS)


@router.post("/launch", operation_id="launch_from_chat_chat_launch_post")
async def launch_from_chat(
    context: HttpContextDep, identity: Authenticated, body: JsonBody[ChatLaunch]
) -> LaunchedJob:
    """409 if the form or its payload is no longer what the person approved."""
    result = await call_forms(
        context.gateway,
        identity,
        LAUNCH_FROM_CHAT,
        body.model_dump(),
        as_agent=context.get_request_key() is not None,
        idempotency_key=context.get_header(b"idempotency-key"),
    )
    if result.is_error:
        raise ServiceError(
            "forbidden" if result.error == "access_denied" else "conflict", result.get_text()
        )
    return LaunchedJob.model_validate(result.get_value())
