"""The public NATS entry point: plain messages without the bus library's framing."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.call_api import CallRequest

# An organisation's account imports this subject with the organisation's name appended.
TOOL_CALL_INGRESS_SUBJECT = "sidelane.in.tool_call"
STATUS_HEADER = "Sidelane-Status"


class BusCall(CallRequest):
    tool: str


class CloudEventEnvelope(BaseModel):
    """A CloudEvent's attributes. With `background`, `source` and `id` are the idempotency key."""

    model_config = ConfigDict(defer_build=True)

    specversion: Literal["1.0"]
    id: str = Field(min_length=1, max_length=256)
    source: str = Field(min_length=1, max_length=512)
    type: str = Field(min_length=1, description="Any type, such as `sidelane.tool.call`.")
    traceparent: str | None = None


class ToolCallEvent(CloudEventEnvelope):
    data: BusCall
