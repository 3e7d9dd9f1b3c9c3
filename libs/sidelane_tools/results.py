"""Masking of tool results, and construction of error results."""

import base64
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.masking import Masker
from sidelane_core.masking.plain_values import build_value_masker
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.process_pool import offload_if_large
from sidelane_validation.call_variables import VariableRequirement

# Clients parse these fields of a content block, so a short secret or value must not alter them.
_PROTOCOL_FIELDS = frozenset({"type", "mimeType", "annotations", "size", "role"})


def build_failure_result(
    tool: str, code: str, message: str, retry_after: int | None = None
) -> ToolResult:
    """Build the result of a call of `tool` that got no response. Raise for `overloaded`."""
    if code == "overloaded":
        raise ServiceError("overloaded", message, retry_after=1)
    result = ToolResult.from_text(f"{tool} failed. {message}", code)
    return result.model_copy(update={"retry_after": retry_after}) if retry_after else result


async def mask_result(result: ToolResult, masker: Masker) -> ToolResult:
    """Apply `masker` to `result`. A result without a match is returned unparsed."""
    if not masker:
        return result
    size = len(result.content) + len(result.structured or b"")
    return await offload_if_large(size, _mask_occurrences, result, masker) or result


async def mask_variables(
    result: ToolResult, variables: Variables, requirements: Iterable[VariableRequirement] = ()
) -> ToolResult:
    """Mask all `variables`, and each used default of `requirements`, in the body of `result`."""
    return await mask_result(result, build_variable_masker(variables, requirements))


def build_variable_masker(
    variables: Variables, requirements: Iterable[VariableRequirement]
) -> Masker:
    values = variables.reveal()
    defaults = [
        (requirement.name, requirement.declaration.default)
        for requirement in requirements
        if requirement.name not in values and requirement.declaration.default is not None
    ]
    return build_value_masker([*values.items(), *defaults])


def _mask_occurrences(result: ToolResult, masker: Masker) -> ToolResult | None:
    """Return a masked copy of `result`, or None if `masker` matches nothing."""
    content, structured = result.content, result.structured
    if masker.has_match(content.decode()):
        content = to_json([_mask_block(block, masker) for block in from_json(content)])
    if structured is not None and masker.has_match(structured.decode()):
        structured = to_json(masker.mask_json(from_json(structured)), inf_nan_mode="null")
    meta = result.meta and masker.mask_json(result.meta)
    if content is result.content and structured is result.structured and meta is result.meta:
        return None
    masked_fields = {"content": content, "structured": structured}
    return result.model_copy(update=masked_fields | ({"meta": meta} if meta else {}))


def _mask_block(block: dict[str, Any], masker: Masker, binary_key: str = "data") -> Any:
    protocol_masker = masker.exclude_words()
    fields = {}
    for key, value in block.items():
        if key == "resource" and isinstance(value, dict) and binary_key == "data":
            fields[key] = _mask_block(value, masker, "blob")
        elif key == binary_key and isinstance(value, str):
            fields[key] = _mask_base64(value, masker)
        else:
            fields[key] = value if key in _PROTOCOL_FIELDS else masker.mask_json(value)
    return protocol_masker.mask_json(fields)


def _mask_base64(encoded: str, masker: Masker) -> str:
    """Mask the decoded bytes of `encoded`, so that the output is valid base64."""
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return masker.mask_text(encoded)
    return base64.b64encode(masker.mask_bytes(data)).decode()
