"""`/responses/{id}`: the stored and background responses of the turns service."""

from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Path, Request, Response
from starlette.types import Receive, Scope, Send

from sidelane_contracts.turns import (
    CANCEL_RESPONSE,
    DELETE_RESPONSE,
    GET_RESPONSE,
    LIST_INPUT_ITEMS,
    STREAM_RESPONSE,
    TURN_TIMEOUT_SECONDS,
    InputItemsPage,
    InputItemsQuery,
    ResponseRef,
    ResponseStreamQuery,
    StreamPosition,
)
from sidelane_core.parsing import parse_model
from sidelane_gateway.http.context import ClientDisconnectedError
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep, HttpContextDep
from sidelane_gateway.http.routing import create_router, make_json_response
from sidelane_gateway.relays.llm_api_responses import RESPONSES, write_openai_error
from sidelane_gateway.relays.turns import relay_frames

router = create_router(
    prefix="/responses", tags=["turns"], responses=RESPONSES, write_error=write_openai_error
)


class _SentResponse(Response):
    """The return value of a route that has responded through its `HttpContext`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pass


async def _get_response_ref(
    caller: AnyCaller, response_id: Annotated[str, Path(alias="id")]
) -> ResponseRef:
    return ResponseRef(caller=caller, id=response_id)


ResponseRefDep = Annotated[ResponseRef, Depends(_get_response_ref)]


@router.get("/{id}", operation_id="get_response_responses__id__get")
async def get_response(context: HttpContextDep, ref: ResponseRefDep, request: Request) -> Response:
    """A stored or background response. `stream` and `starting_after` resume the latter's events."""
    bus, parameters = context.gateway.runtime.bus, request.query_params
    if parameters.get("stream") != "true":
        return make_json_response((await bus.request(GET_RESPONSE, ref)).data)
    position = parse_model(
        StreamPosition, {"starting_after": parameters.get("starting_after") or -1}
    )
    query = ResponseStreamQuery(
        caller=ref.caller, id=ref.id, starting_after=position.starting_after
    )
    with suppress(ClientDisconnectedError), context.cancel_on_disconnect():
        await relay_frames(
            context, "responses", bus.stream(STREAM_RESPONSE, query, TURN_TIMEOUT_SECONDS)
        )
    return _SentResponse()


@router.delete("/{id}", operation_id="delete_response_responses__id__delete")
async def delete_response(gateway: GatewayDep, ref: ResponseRefDep) -> Response:
    """Delete a stored response."""
    return make_json_response((await gateway.runtime.bus.request(DELETE_RESPONSE, ref)).data)


@router.post("/{id}/cancel", operation_id="cancel_response_responses__id__cancel_post")
async def cancel_response(gateway: GatewayDep, ref: ResponseRefDep) -> Response:
    """Stop a background response."""
    return make_json_response((await gateway.runtime.bus.request(CANCEL_RESPONSE, ref)).data)


@router.get("/{id}/input_items", operation_id="list_input_items_responses__id__input_items_get")
async def list_input_items(gateway: GatewayDep, ref: ResponseRefDep, request: Request) -> Response:
    """A stored response's input. Takes `after`, `limit` and `order`."""
    # An empty parameter counts as omitted.
    parameters = {name: value for name, value in request.query_params.items() if value}
    query = InputItemsQuery(
        caller=ref.caller, id=ref.id, page=parse_model(InputItemsPage, parameters)
    )
    return make_json_response((await gateway.runtime.bus.request(LIST_INPUT_ITEMS, query)).data)
