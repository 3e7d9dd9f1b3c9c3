"""Shortens a result to a number of characters, and reports what it omitted."""

import re
from typing import Any

from pydantic_core import from_json, to_json

# Reserved for the notice and the object around the result.
_NOTICE_CHARS = 300
MIN_JSON_CHARS = 500
_MAX_PATH_CHARS = 40
_PLAIN_KEY = re.compile(r"\w+", re.ASCII)


def shorten_text(text: str, max_chars: int) -> str:
    """Cut `text` at whole items if it is JSON, and otherwise at `max_chars`."""
    return truncate_json(text, max_chars) or truncate_text(text, max_chars)


def truncate_text(text: str, max_chars: int, total_chars: int | None = None) -> str:
    """`total_chars` is the original length, if `text` is only a prefix of the original."""
    notice = f"[Cut: these are the first {max_chars} of {total_chars or len(text)} characters.]"
    return f"{text[:max_chars]}\n{notice}"


def truncate_json(encoded: str | bytes, max_chars: int) -> str | None:
    """Return `encoded` as JSON of at most `max_chars`, or None if it is not an array or an object.

    If removing whitespace is not enough, the result is `{"truncated": NOTICE, "result": VALUE}`.
    """
    try:
        value = from_json(encoded, allow_inf_nan=False)
    except ValueError:
        return None
    if max_chars < MIN_JSON_CHARS or not isinstance(value, list | dict):
        return None
    if len(compact := _encode_value(value)) <= max_chars:
        return compact
    omissions: list[str] = []
    truncated_value = _truncate_value(value, max_chars - _NOTICE_CHARS, "", omissions)
    # The outermost omission and the innermost one are the most informative.
    listed = omissions if len(omissions) <= 2 else [omissions[0], omissions[-1]]
    notice = f"Omitted {' and '.join(listed)}. The whole result has {len(compact)} characters."
    return _encode_value({"truncated": notice, "result": truncated_value})


def _encode_value(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def _truncate_value(value: Any, budget: int, path: str, omissions: list[str]) -> Any:
    """Shorten `value`, whose encoding exceeds `budget`. `budget` is at least 2."""
    if isinstance(value, list):
        return _truncate_array(value, budget, path, omissions)
    if isinstance(value, dict):
        return _truncate_object(value, budget, path, omissions)
    prefix = value[: budget - 2]
    while (size := len(_encode_value(prefix))) > budget:
        prefix = prefix[: len(prefix) * (budget - 2) // size]
    omissions.append(_describe_omission(len(prefix), len(value), "characters", path))
    return prefix


def _truncate_array(items: list[Any], budget: int, path: str, omissions: list[str]) -> list[Any]:
    """Keep the leading items that fit whole. Only if none fits is the first one shortened."""
    remaining, retained_count = budget - 1, 0
    for item in items:
        if (remaining := remaining - len(_encode_value(item)) - 1) < 0:
            break
        retained_count += 1
    shortens_first = retained_count == 0 and _can_shorten(items[0], budget - 2)
    if (listed_count := retained_count + shortens_first) < len(items):
        omissions.append(_describe_omission(listed_count, len(items), "items", path))
    if shortens_first:
        return [_truncate_value(items[0], budget - 2, f"{path}[0]", omissions)]
    return items[:retained_count]


def _truncate_object(
    members: dict[str, Any], budget: int, path: str, omissions: list[str]
) -> dict[str, Any]:
    """Keep the smallest members, such as a total and a cursor, and shorten the next one."""
    key_sizes = {key: len(_encode_value(key)) + 2 for key in members}
    sizes = {key: key_sizes[key] + len(_encode_value(value)) for key, value in members.items()}
    retained: dict[str, Any] = {}
    remaining = budget - 1
    inner_omissions: list[str] = []
    for key in sorted(sizes, key=sizes.__getitem__):
        if sizes[key] > remaining:
            if _can_shorten(members[key], member_budget := remaining - key_sizes[key]):
                member_path = f"{path}.{key if _PLAIN_KEY.fullmatch(key) else '*'}"
                retained[key] = _truncate_value(
                    members[key], member_budget, member_path, inner_omissions
                )
            break
        retained[key] = members[key]
        remaining -= sizes[key]
    if len(retained) < len(members):
        omissions.append(_describe_omission(len(retained), len(members), "members", path))
    omissions += inner_omissions
    return {key: retained[key] for key in members if key in retained}


def _can_shorten(value: Any, budget: int) -> bool:
    return budget >= 2 and isinstance(value, list | dict | str)


def _describe_omission(retained_count: int, total_count: int, unit: str, path: str) -> str:
    location = path if len(path) <= _MAX_PATH_CHARS else f"...{path[-_MAX_PATH_CHARS:]}"
    return f"{total_count - retained_count} of {total_count} {unit}{location and f' in {location}'}"
