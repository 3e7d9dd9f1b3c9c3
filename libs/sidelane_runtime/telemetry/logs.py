"""JSON logs that cannot contain a variable's value or a secret.

Sidelane's records contain names and ids. A library's message or an exception may quote a URL, a
header or a body. Of an exception, only the type and the stack are written. Of a library's message,
only the text that is a string literal in the library's source is written.
"""

import json
import logging
import re
import sys
import time
import traceback
import warnings
from datetime import UTC, datetime

from sidelane_runtime.telemetry.tracing import get_current_span

_LIBRARY_REPEAT_INTERVAL_SECONDS = 60
_MAX_LIBRARY_MESSAGE_CHARS = 2000
# A shorter literal could match inside an interpolated value.
_MIN_LITERAL_CHARS = 12
_LOGGING_MODULES = frozenset({__name__, "logging", "warnings", "_py_warnings"})


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        is_first_party = record.name.startswith("sidelane")
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage() if is_first_party else _redact_library_text(record.msg),
        }
        if span := get_current_span():
            line["trace_id"] = span.trace_id
        if record.exc_info and (error := record.exc_info[1]):
            line["errors"] = _serialize_redacted_error(error)
        return json.dumps(line)


class _LibraryRecordFilter(logging.Filter):
    """Passes a library's warnings and errors, at most once per interval for each source line."""

    def __init__(self) -> None:
        super().__init__()
        self._next_allowed_at: dict[tuple[object, ...], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("sidelane"):
            return True
        key = record.pathname, record.lineno, record.exc_info and record.exc_info[0]
        now = time.monotonic()
        if record.levelno < logging.WARNING or now < self._next_allowed_at.get(key, 0):
            return False
        self._next_allowed_at[key] = now + _LIBRARY_REPEAT_INTERVAL_SECONDS
        return True


def _redact_library_text(message: object) -> str:
    """Return the parts of `message` that are literals in the emitting function, and its location.

    The emitting function is found on the current stack, so this must run inside the log call.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _LOGGING_MODULES:
        frame = frame.f_back
    text = str(message)[:_MAX_LIBRARY_MESSAGE_CHARS]
    literals = [
        constant
        for constant in frame.f_code.co_consts
        if isinstance(constant, str) and (len(constant) >= _MIN_LITERAL_CHARS or constant == text)
    ]
    pattern = "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))
    # With one group, `split` returns interpolated text at even indexes and literals at odd ones.
    parts = re.split(f"({pattern})", text) if literals else [text]
    redacted = "".join(part if index % 2 else part and "..." for index, part in enumerate(parts))
    location = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}:{frame.f_lineno}"
    return f"{redacted} ({location})"


def _serialize_redacted_error(error: BaseException) -> list[dict[str, object]]:
    if isinstance(error, BaseExceptionGroup):
        return [entry for inner in error.exceptions for entry in _serialize_redacted_error(inner)]
    frames = traceback.walk_tb(error.__traceback__)
    stack = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in frames]
    causes = _serialize_redacted_error(error.__cause__) if error.__cause__ else []
    return [{"type": type(error).__name__, "stack": stack}, *causes]


def _log_warning(
    message: object,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: object = None,
) -> None:
    logging.getLogger(__name__).warning(
        "%s at %s:%d: %s", category.__name__, filename, lineno, _redact_library_text(message)
    )


def configure_logs(service: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter(service))
    handler.addFilter(_LibraryRecordFilter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # A failing log call would otherwise print its arguments.
    logging.raiseExceptions = False
    warnings.showwarning = _log_warning
    for package in {name.partition(".")[0] for name in sys.modules if name.startswith("sidelane")}:
        logging.getLogger(package).setLevel(level)
