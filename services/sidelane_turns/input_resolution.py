"""Replaces the `item_reference` and `compaction` items of a request with their content.

The rest of the service then sees the same request as from a client that resends its history.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import TurnCall
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_tools.policies.untrusted_marks import NAMED_CONVERSATION_TTL, UntrustedMarks
from sidelane_turns.api.compaction_item import parse_compaction_item
from sidelane_turns.api.responses_items import serialize_input_items
from sidelane_turns.conversation import Json
from sidelane_turns.storage import ResponseRepository, ResponseSummary

# Unique ids. An `mcp_call` has the id that its model chose, which may recur in any conversation.
_GENERATED_ID = re.compile(r"(msg|rs|fc)_[0-9a-f]{32}")
# As `serialize_input_items` derives them from the id of the response.
_INPUT_ITEM_ID = re.compile(r"item_(\w+)_\d+")
_MAX_REFERENCES = 10_000
_MAX_REFERENCED_BYTES = 64 * 1024 * 1024


@dataclass
class _ReferencedItems:
    items_by_id: dict[str, Json] = field(default_factory=dict)
    sources: list[ResponseSummary] = field(default_factory=list)
    byte_count: int = 0


class InputResolver:
    def __init__(
        self,
        responses: ResponseRepository,
        marks: UntrustedMarks,
        record_rejection: Callable[[TurnCall, ServiceError], None],
    ) -> None:
        self._responses, self._marks, self._record_rejection = responses, marks, record_rejection

    async def resolve_call(self, call: TurnCall) -> TurnCall:
        """Return `call` with complete items, and in a marked conversation if a source is marked."""
        items = call.body.get("input")
        if call.api != "responses" or not isinstance(items, list):
            return call
        if not any(map(_get_indirect_type, items)):
            return call
        try:
            return await self._resolve_items(call, items)
        except ServiceError as error:
            self._record_rejection(call, error)
            raise

    async def _resolve_items(self, call: TurnCall, items: list[Json]) -> TurnCall:
        caller, indirect_types = call.caller, [_get_indirect_type(item) for item in items]
        caller.require_scope("call")
        fields_by_id: dict[str, str] = {}
        for index, item in enumerate(items):
            if indirect_types[index] == "item_reference":
                if not isinstance(item.get("id"), str):
                    path = f"input[{index}].id"
                    raise make_validation_error(path, f"{path} must be a string.")
                fields_by_id.setdefault(item["id"], f"input[{index}].id")
        referenced = await self._load_items(caller, fields_by_id)
        chain_ids = {source.chain_id for source in referenced.sources}
        is_untrusted = bool(chain_ids) and await self._marks.has_mark(chain_ids)
        resolved_items = []
        for index, item in enumerate(items):
            if indirect_types[index] is None:
                resolved_items.append(item)
            elif indirect_types[index] == "compaction":
                compaction = parse_compaction_item(item, caller, f"input[{index}]")
                is_untrusted = is_untrusted or compaction.is_untrusted
                resolved_items.append(compaction.build_message())
            # A client may refer to an `mcp_call` twice: for the call and for its result.
            elif referenced_item := referenced.items_by_id.pop(item["id"], None):
                resolved_items.append(referenced_item)
        if is_untrusted:
            caller = await self._join_untrusted_conversation(caller)
        body = call.body | {"input": resolved_items}
        return call.model_copy(update={"caller": caller, "body": body})

    async def _join_untrusted_conversation(self, caller: Caller) -> Caller:
        """Add a conversation that is always marked. The turn copies its mark to the others."""
        conversation_id = caller.derive_conversation_id("untrusted input")
        await self._marks.add_marks(caller.org, [conversation_id], NAMED_CONVERSATION_TTL)
        return caller.model_copy(update={"conversations": (*caller.conversations, conversation_id)})

    async def _load_items(self, caller: Caller, fields_by_id: dict[str, str]) -> _ReferencedItems:
        referenced = _ReferencedItems()
        if not fields_by_id:
            return referenced
        if len(fields_by_id) > _MAX_REFERENCES:
            raise make_validation_error(
                "input", f"input may refer to at most {_MAX_REFERENCES} items."
            )
        generated_ids = list(filter(_GENERATED_ID.fullmatch, fields_by_id))
        response_ids = {
            f"resp_{match[1]}" for match in map(_INPUT_ITEM_ID.fullmatch, fields_by_id) if match
        }
        for source in await self._responses.find_sources(caller, generated_ids, response_ids):
            await self._add_source(referenced, caller, source, fields_by_id)
        if missing_ids := fields_by_id.keys() - referenced.items_by_id.keys():
            sources = await self._responses.find_own_sources(caller, missing_ids)
            _reject_ambiguous_ids(
                sources, {item_id: fields_by_id[item_id] for item_id in missing_ids}
            )
            for source in sources:
                await self._add_source(referenced, caller, source, missing_ids)
        for item_id, path in fields_by_id.items():
            if item_id not in referenced.items_by_id:
                # The error is the same for an unknown id and for that of another owner.
                raise ServiceError("not_found", f"{path} names no item of a stored response.", path)
        await self._responses.renew_sources(referenced.sources)
        return referenced

    async def _add_source(
        self,
        referenced: _ReferencedItems,
        caller: Caller,
        source: ResponseSummary,
        item_ids: Collection[str],
    ) -> None:
        stored_response = await self._responses.get(caller, source.id)
        if stored_response is None:
            return
        items = from_json(stored_response.response)["output"]
        if source.has_referenced_input:
            items += serialize_input_items(stored_response.parse_items()[0], source.id)
        referenced.sources.append(source)
        for item in items:
            if item["id"] in item_ids:
                referenced.items_by_id[item["id"]] = item
                referenced.byte_count += len(to_json(item))
        if referenced.byte_count > _MAX_REFERENCED_BYTES:
            message = f"The items that input refers to exceed {_MAX_REFERENCED_BYTES} bytes."
            raise ServiceError("too_large", message, "input")


def _get_indirect_type(item: object) -> str | None:
    if not isinstance(item, dict):
        return None
    item_type: str | None = item.get("type")
    if item_type is None:
        # Both a message and a reference may omit `type`.
        return "item_reference" if "role" not in item and "id" in item else None
    return item_type if item_type in ("item_reference", "compaction") else None


def _reject_ambiguous_ids(sources: list[ResponseSummary], fields_by_id: dict[str, str]) -> None:
    seen_ids: set[str] = set()
    for source in sources:
        for item_id in fields_by_id.keys() & source.item_ids:
            if item_id in seen_ids:
                path = fields_by_id[item_id]
                raise make_validation_error(
                    path,
                    f"{path} names an item of several responses. "
                    "Send the item itself, or also refer to a message of its response.",
                )
            seen_ids.add(item_id)
