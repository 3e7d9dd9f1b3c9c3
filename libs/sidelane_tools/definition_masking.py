"""Masks secrets in JSON that contains schemas: tool definitions and elicitation requests."""

from collections.abc import Iterable
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_core.masking import Masker

_FREE_TEXT_KEYS = frozenset(
    {"description", "title", "default", "examples", "_meta", "message", "enum", "const", "url"}
)


def mask_definitions(definitions: list[Any], masker: Masker) -> list[Any]:
    """Apply `masker` to `definitions`, which may be modified in place.

    A short secret such as `string` or `admin` is masked only in free text and values, so that tool
    names and schema keywords stay valid.
    """
    # Each entry is a node and whether it is inside free text.
    stack: list[tuple[Any, bool]] = [(definitions, False)] if masker.search.words else []
    while stack:
        node, in_free_text = stack.pop()
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            is_free_text = in_free_text or key in _FREE_TEXT_KEYS
            if key == "properties" and isinstance(value, dict) and not in_free_text:
                # Its keys are argument names, which may equal a keyword.
                stack.append((list(filter(_is_container, value.values())), False))
            elif _is_container(value):
                stack.append((value, is_free_text))
            elif is_free_text and isinstance(value, str):
                node[key] = masker.mask_text(value)
    return list(masker.exclude_words().mask_json(definitions))


def check_input_keys(keys: Iterable[str], masker: Masker) -> None:
    """Reject input request `keys` that contain a secret. The client must echo them unchanged."""
    if any(masker.mask_text(key) != key for key in keys):
        message = "A key of the MCP server's inputRequests contains a secret."
        raise ServiceError("upstream_failed", message)


def mask_input_requests(requests: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """Return the method and the masked params of each of `requests`, by its key."""
    check_input_keys(requests, masker)
    return {
        key: {
            "method": request["method"],
            "params": mask_definitions([request["params"]], masker)[0],
        }
        for key, request in requests.items()
    }


def _is_container(value: object) -> bool:
    return isinstance(value, dict | list)
