"""Reading, cancelling and deleting stored and background responses."""

from pydantic_core import to_json

from sidelane_contracts.base import RawJson
from sidelane_contracts.turns import (
    CANCEL_RESPONSE,
    DELETE_RESPONSE,
    GET_RESPONSE,
    LIST_INPUT_ITEMS,
    TURN,
    InputItemsQuery,
    ResponseRef,
)
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_runs import RunClient, RunRecord
from sidelane_runtime.bus import Bus
from sidelane_turns.api.responses_items import serialize_input_items
from sidelane_turns.background import build_run_response
from sidelane_turns.storage import ResponseRepository, StoredResponse, make_not_found_error


class ResponseHandlers:
    def __init__(self, responses: ResponseRepository, runs: RunClient) -> None:
        self._responses, self._runs = responses, runs

    async def register_handlers(self, bus: Bus) -> None:
        await bus.register_handler(GET_RESPONSE, self.get_response)
        await bus.register_handler(CANCEL_RESPONSE, self._cancel_response)
        await bus.register_handler(DELETE_RESPONSE, self._delete_response)
        await bus.register_handler(LIST_INPUT_ITEMS, self._list_input_items)

    async def get_response(self, ref: ResponseRef) -> RawJson:
        run, stored_response = await self.find_response(ref)
        response_json = stored_response.response if stored_response else b""
        return RawJson(
            data=to_json(build_run_response(run, response_json)) if run else response_json
        )

    async def _cancel_response(self, ref: ResponseRef) -> RawJson:
        run, _ = await self.find_response(ref, for_update=True)
        if run is None:
            raise ServiceError("invalid_request", "Only a background response can be cancelled.")
        await self._runs.cancel_run(run)
        return await self.get_response(ref)

    async def _delete_response(self, ref: ResponseRef) -> RawJson:
        run, _ = await self.find_response(ref, for_update=True)
        await self._responses.delete(ref.caller.org, ref.id)
        if run:
            await self._runs.erase_run(run)
        return RawJson(data=to_json({"id": ref.id, "object": "response", "deleted": True}))

    async def _list_input_items(self, query: InputItemsQuery) -> RawJson:
        (_, stored_response), page = await self.find_response(query), query.page
        if stored_response is None:
            raise ServiceError("conflict", "A background response lists its input once it has run.")
        items = serialize_input_items(stored_response.parse_items()[0], query.id)[
            :: 1 if page.order == "asc" else -1
        ]
        ids = [item["id"] for item in items]
        if page.after and page.after not in ids:
            raise make_validation_error(
                "after", "after is not the id of one of this response's input items."
            )
        start = ids.index(page.after) + 1 if page.after else 0
        end = start + page.limit
        page_ids = ids[start:end] or [None]
        page_fields = {"first_id": page_ids[0], "last_id": page_ids[-1], "has_more": end < len(ids)}
        return RawJson(data=to_json({"object": "list", "data": items[start:end], **page_fields}))

    async def find_response(
        self, ref: ResponseRef, *, for_update: bool = False
    ) -> tuple[RunRecord | None, StoredResponse | None]:
        """Return the run and the stored response for `ref`. At least one is not None."""
        caller = ref.caller
        # The run is read first, because the response is stored before the run ends.
        run = await self._runs.get_run(caller.org, ref.id)
        if run and (run.kind != TURN.name or not caller.can_read(run.key, run.end_user)):
            run = None
        stored_response = await self._responses.get(caller, ref.id)
        resource = stored_response or run
        if resource is None or (not stored_response and await self._responses.was_deleted(ref.id)):
            raise make_not_found_error()
        if for_update and not caller.is_owner(resource.key, resource.end_user):
            caller.require_scope("manage")
        return run, stored_response
