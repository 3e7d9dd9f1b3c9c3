"""Validates the params of resource, prompt and completion requests, and encodes list cursors."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from sidelane_gateway.mcp.requests import RpcError
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.content_methods import GET_PROMPT, READ_RESOURCE, Json
from sidelane_protocols.mcp.namespace import ServerNamespace
from sidelane_protocols.mcp.skills import GET_SKILL, READ_DIRECTORY


class UpstreamRequest(NamedTuple):
    server: str
    params: Json


def route_request(namespace: ServerNamespace, method: str, params: Json) -> UpstreamRequest | None:
    """Return the server of a request that is not a list, or None if no listed server has it."""
    if method == READ_DIRECTORY and params.get("cursor") is not None:
        target = namespace.resolve_uri(_get_string(params, "uri"))
        cursor = _get_string(params, "cursor")
        return target and UpstreamRequest(target[0], {"uri": target[1], "cursor": cursor})
    if method in (READ_RESOURCE, READ_DIRECTORY, GET_SKILL):
        target = namespace.resolve_uri(_get_string(params, "uri"))
        return target and UpstreamRequest(target[0], {"uri": target[1]})
    if method == GET_PROMPT:
        target = namespace.resolve_prompt_name(_get_string(params, "name"))
        arguments = _select_arguments(params, "params")
        return target and UpstreamRequest(target[0], {"name": target[1], **arguments})
    return _route_completion(namespace, params)


def encode_cursor(cursors: Mapping[str, str]) -> str:
    """Encode the next upstream cursor of each server that has more pages."""
    return base64.urlsafe_b64encode(to_json(cursors)).decode()


def decode_cursor(cursor: Any) -> dict[str, str]:
    try:
        cursors = from_json(base64.urlsafe_b64decode(cursor))
    except ValueError, TypeError:
        cursors = None
    if not (isinstance(cursors, dict) and cursors and _has_string_values(cursors)):
        raise _make_params_error("params.cursor must be the nextCursor of the previous page.")
    return cursors


def _route_completion(namespace: ServerNamespace, params: Json) -> UpstreamRequest | None:
    reference, argument = _get_object(params, "ref"), _get_object(params, "argument")
    if reference.get("type") == "ref/prompt":
        field = "name"
        target = namespace.resolve_prompt_name(_get_string(reference, field, "params.ref"))
    elif reference.get("type") == "ref/resource":
        field = "uri"
        target = namespace.resolve_uri(_get_string(reference, field, "params.ref"))
    else:
        raise _make_params_error("params.ref.type must be ref/prompt or ref/resource.")
    upstream_params: Json = {
        "argument": {
            key: _get_string(argument, key, "params.argument") for key in ("name", "value")
        }
    }
    if params.get("context") is not None:
        upstream_params["context"] = _select_arguments(
            _get_object(params, "context"), "params.context"
        )
    return target and UpstreamRequest(
        target[0], {"ref": {"type": reference["type"], field: target[1]}, **upstream_params}
    )


def _select_arguments(source: Json, location: str) -> Json:
    arguments = source.get("arguments")
    if arguments is None:
        return {}
    if not (isinstance(arguments, dict) and _has_string_values(arguments)):
        raise _make_params_error(f"{location}.arguments must be an object of strings.")
    return {"arguments": arguments}


def _get_string(source: Json, field: str, location: str = "params") -> str:
    if not isinstance(value := source.get(field), str):
        raise _make_params_error(f"{location}.{field} must be a string.")
    return value


def _get_object(params: Json, field: str) -> Json:
    if not isinstance(value := params.get(field), dict):
        raise _make_params_error(f"params.{field} must be an object.")
    return value


def _has_string_values(entries: Json) -> bool:
    return all(isinstance(value, str) for value in entries.values())


def _make_params_error(message: str) -> RpcError:
    return RpcError(constants.INVALID_PARAMS, message)
