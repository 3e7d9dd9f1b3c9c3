"""The MCP methods for resources, prompts and completion, and their results as content blocks.

Between services such a result is a list of blocks and an object of its other fields, like a tool
result, so that the same code masks both, including binary data.
"""

from typing import Any, NamedTuple

from sidelane_protocols.mcp.content import downgrade_blocks
from sidelane_protocols.mcp.skills import GET_SKILL, LIST_SKILLS, READ_DIRECTORY, is_valid_skill

Json = dict[str, Any]

READ_RESOURCE = "resources/read"
GET_PROMPT = "prompts/get"
COMPLETE = "completion/complete"
RESOURCE_NOT_FOUND = -32002
# The param that the `Mcp-Name` header repeats, by method.
NAME_PARAMS = {READ_RESOURCE: "uri", GET_PROMPT: "name"}


class ListMethod(NamedTuple):
    items_field: str
    # The field of an item by which a client refers to it.
    identifier_field: str


LIST_METHODS = {
    "resources/list": ListMethod("resources", "uri"),
    "resources/templates/list": ListMethod("resourceTemplates", "uriTemplate"),
    "prompts/list": ListMethod("prompts", "name"),
    LIST_SKILLS: ListMethod("skills", "uri"),
}
# These return nothing, instead of an error, if the server does not implement them.
OPTIONAL_METHODS = frozenset({*LIST_METHODS, COMPLETE})
CONTENT_METHODS = OPTIONAL_METHODS | {READ_RESOURCE, GET_PROMPT, GET_SKILL, READ_DIRECTORY}

_RESERVED_META_PREFIX = "io.modelcontextprotocol/"


class InvalidResultError(ValueError):
    """The message completes "The MCP server ..."."""


def split_result(method: str, result: Json) -> tuple[list[Json], Json]:
    """Return the blocks and the other fields of `result`, an upstream response to `method`."""
    if method == GET_SKILL:
        if not is_valid_skill(result.get("skill")):
            raise InvalidResultError(f"responded to {method} without a valid skill.")
        return [result["skill"]], {}
    if method == LIST_SKILLS:
        skills = filter(is_valid_skill, _get_list(method, result, "skills"))
        return list(skills), _select_fields(result, nextCursor=str)
    # A directory's entries have the shape of a page of resources.
    if list_method := LIST_METHODS.get("resources/list" if method == READ_DIRECTORY else method):
        # One invalid item would make a client reject the entire list.
        items = [
            item
            for item in _get_list(method, result, list_method.items_field)
            if isinstance(item, dict)
            and isinstance(item.get("name"), str)
            and isinstance(item.get(list_method.identifier_field), str)
        ]
        return items, _select_fields(result, nextCursor=str)
    if method == COMPLETE:
        completion = result.get("completion")
        completion = completion if isinstance(completion, dict) else {}
        values = _get_list(method, completion, "values")
        blocks = [{"type": "text", "text": value} for value in values if isinstance(value, str)]
        return blocks, _select_fields(completion, total=int, hasMore=bool)
    meta = extract_meta(result)
    fields = {"_meta": meta} if meta else {}
    if method == READ_RESOURCE:
        return _split_contents(_get_list(method, result, "contents")), fields
    blocks = [_flatten_message(message) for message in _get_list(method, result, "messages")]
    return blocks, fields | _select_fields(result, description=str)


def join_result(method: str, blocks: list[Json], fields: Json, revision: str) -> Json:
    """Invert `split_result`, for a client of `revision`. `method` is not a list method."""
    if method == COMPLETE:
        return {"completion": {"values": [block["text"] for block in blocks], **fields}}
    if method == READ_RESOURCE:
        return {"contents": [block["resource"] for block in blocks], **fields}
    roles = [block.pop("role") for block in blocks]
    messages = zip(roles, downgrade_blocks(blocks, revision), strict=True)
    return {"messages": [{"role": role, "content": block} for role, block in messages], **fields}


def extract_meta(result: Json) -> Json:
    """Return the `_meta` of `result` without the protocol's keys, which describe one hop."""
    meta = result.get("_meta")
    entries = meta.items() if isinstance(meta, dict) else ()
    return {key: value for key, value in entries if not key.startswith(_RESERVED_META_PREFIX)}


def _get_list(method: str, result: Json, field: str) -> list[Any]:
    # Servers written in Go send null for an empty list.
    if field not in result or not isinstance(result[field], list | None):
        raise InvalidResultError(f"responded to {method} without a list of {field}.")
    return result[field] or []


def _select_fields(source: Json, **types: type) -> Json:
    return {name: source[name] for name in types if isinstance(source.get(name), types[name])}


def _split_contents(contents: list[Any]) -> list[Json]:
    blocks = downgrade_blocks([{"type": "resource", "resource": item} for item in contents])
    if any(block["type"] != "resource" for block in blocks):
        raise InvalidResultError("returned a resource without a uri and a text or blob.")
    return blocks


def _flatten_message(message: Any) -> Json:
    if not isinstance(message, dict) or message.get("role") not in ("user", "assistant"):
        raise InvalidResultError("returned a prompt message whose role is not user or assistant.")
    return {**downgrade_blocks([message.get("content")])[0], "role": message["role"]}
