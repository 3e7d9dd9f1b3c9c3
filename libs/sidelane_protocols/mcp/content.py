"""Converts unsupported content blocks to text, since one makes a client reject the result."""

from typing import Any

from pydantic_core import from_json, to_json

# By block type: the revision that introduced it, and its required string fields.
_BLOCK_TYPES = {
    "text": ("2024-11-05", ("text",)),
    "image": ("2024-11-05", ("data", "mimeType")),
    "resource": ("2024-11-05", ()),
    "audio": ("2025-03-26", ("data", "mimeType")),
    "resource_link": ("2025-06-18", ("uri", "name")),
}
ALL_BLOCK_TYPES_REVISION = max(min_revision for min_revision, _ in _BLOCK_TYPES.values())


def to_text_block(value: Any) -> dict[str, str]:
    return {"type": "text", "text": value if isinstance(value, str) else to_json(value).decode()}


def downgrade_blocks(blocks: list[Any], revision: str = ALL_BLOCK_TYPES_REVISION) -> list[Any]:
    """Return `blocks`, with those that `revision` does not define converted to JSON text."""
    return [
        block if _is_supported_block(block, revision) else to_text_block(block) for block in blocks
    ]


def downgrade_content(content: bytes, revision: str) -> bytes:
    return to_json(downgrade_blocks(from_json(content), revision))


def _is_supported_block(block: Any, revision: str) -> bool:
    block_type = block.get("type") if isinstance(block, dict) else None
    if not isinstance(block_type, str) or block_type not in _BLOCK_TYPES:
        return False
    if block_type == "resource":
        resource = block.get("resource")
        return _has_string_fields(resource, ("uri", "text")) or _has_string_fields(
            resource, ("uri", "blob")
        )
    min_revision, fields = _BLOCK_TYPES[block_type]
    return revision >= min_revision and _has_string_fields(block, fields)


def _has_string_fields(value: Any, fields: tuple[str, ...]) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(name), str) for name in fields)
