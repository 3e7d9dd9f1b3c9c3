"""Error messages for failed scripts that are safe for a model to read.

An exception's message can contain a call variable in any form: truncated, reversed or summed.
Masking would miss those forms, and would tell a model which of its guesses was correct. So if the
request has variables, a message that the script computed is never returned.
"""

import ast
from collections.abc import Mapping

from pydantic_monty import (
    Frame,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
)

SCRIPT_ERROR = "script_error"
TIMEOUT_FAILURE = "timeout", "It timed out."
MAX_MESSAGE_CHARS = 2000


def get_last_frame(error: MontyError) -> Frame | None:
    frames = error.traceback() if isinstance(error, MontyRuntimeError | MontySyntaxError) else []
    return frames[-1] if frames else None


def describe_failure(
    error: MontyError, source: str, safe_messages: Mapping[str, str] | None
) -> tuple[str, str]:
    """Return an error code for `error`, and a message that may appear only in the tool result.

    `safe_messages` maps messages not built by the script to their public text. None allows all.
    """
    if isinstance(error, MontyCrashedError):
        return TIMEOUT_FAILURE if error.timed_out else (SCRIPT_ERROR, "Its sandbox stopped.")
    exception, frame = error.exception(), get_last_frame(error)
    if isinstance(exception, TimeoutError):
        return TIMEOUT_FAILURE
    if isinstance(exception, MemoryError):
        return "out_of_memory", "It ran out of memory."
    type_name, message = type(exception).__name__, str(exception)
    if safe_messages is not None:
        message = safe_messages.get(message) or (
            _extract_literal_message(type_name, source, frame) if frame else ""
        )
    # Truncation could leave part of a secret, which masking would then miss.
    if len(message) > MAX_MESSAGE_CHARS:
        message = f"a message of more than {MAX_MESSAGE_CHARS} characters"
    location = f"{type_name} on line {frame.line}" if frame else type_name
    return SCRIPT_ERROR, f"{location}: {message}" if message else f"{location}."


def _extract_literal_message(type_name: str, source: str, frame: Frame) -> str:
    """Return the literal in `raise Kind("...")` at `frame`, with `...` for f-string fields."""
    lines = source.split("\n")[frame.line - 1 : frame.end_line] or [""]
    lines[-1] = lines[-1][: frame.end_column - 1]
    try:
        expression = ast.parse(
            "\n".join(lines)[frame.column - 1 :][:MAX_MESSAGE_CHARS], mode="eval"
        )
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ""
    match expression.body:
        case ast.Call(ast.Name(name), [ast.Constant(str(text))]) if name == type_name:
            return text
        case ast.Call(ast.Name(name), [ast.JoinedStr(parts)]) if name == type_name:
            return "".join(str(p.value) if isinstance(p, ast.Constant) else "..." for p in parts)
    return ""
