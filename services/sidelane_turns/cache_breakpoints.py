"""The `cache` field of a content part, which has the prompt-cache breakpoints of both vendors.

It is Anthropic's `cache_control` object, with OpenAI's breakpoint under one more key.
"""

from sidelane_turns.conversation import Json, Part

_OPENAI_FIELD = "prompt_cache_breakpoint"


def merge_breakpoints(cache_control: Json | None, openai_breakpoint: Json | None) -> Json | None:
    if openai_breakpoint is None:
        return cache_control
    return (cache_control or {}) | {_OPENAI_FIELD: openai_breakpoint}


def get_cache_control(part: Part) -> Json | None:
    if part.cache is None or _OPENAI_FIELD not in part.cache:
        return part.cache
    return {name: value for name, value in part.cache.items() if name != _OPENAI_FIELD} or None


def has_openai_breakpoint(part: Part) -> bool:
    return part.cache is not None and _OPENAI_FIELD in part.cache


def serialize_openai_breakpoint(part: Part) -> Json:
    """Return the fields to add to `part` in either OpenAI API."""
    openai_breakpoint = (part.cache or {}).get(_OPENAI_FIELD)
    return {} if openai_breakpoint is None else {_OPENAI_FIELD: openai_breakpoint}
