"""Prevents injection into helper arguments that have their own syntax (jq, URL, JSON, shell).

Each sink function takes `prefix`, the part of the argument before the placeholder, and returns
the function that escapes a value at that position.
"""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from urllib.parse import quote, unquote

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonValue

Escaper = Callable[[str], str]

_JQ_LITERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?|true|false|null")
_SHELL_CLOSED = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"\\])*""", re.DOTALL)


def _ends_inside_string(prefix: str) -> bool:
    """Return True if the JSON or jq `prefix` ends inside a string. jq's `\\(...)` is outside it."""
    open_delimiters: list[str] = []
    for delimiter in re.findall(r'\\.|["()]', prefix, re.DOTALL):
        if open_delimiters[-1:] == ['"']:
            if delimiter == '"':
                open_delimiters.pop()
            elif delimiter == "\\(":
                open_delimiters.append("(")
        elif delimiter in ('"', "("):
            open_delimiters.append(delimiter)
        elif delimiter == ")" and open_delimiters:
            open_delimiters.pop()
    return open_delimiters[-1:] == ['"']


def _escape_string_content(value: str) -> str:
    # Escaping all punctuation also makes the value safe outside a string, in case a filter is
    # assembled so that the start of a string cannot be detected.
    return re.sub(r"[^\w\x80-\U0010ffff-]", lambda match: f"\\u{ord(match[0]):04x}", value)


def _escape_jq_literal(value: str) -> str:
    return value if _JQ_LITERAL.fullmatch(value) else f'"{_escape_string_content(value)}"'


def _escape_jq_key(value: str) -> str:
    return value if re.fullmatch(r"\w+", value, re.ASCII) else f'"{_escape_string_content(value)}"'


def _reject_as_filter(value: str) -> str:
    if value:
        raise EvaluationError("a jq filter cannot start with a field's value")
    return value


def get_jq_escaper(prefix: str) -> Escaper:
    if _ends_inside_string(prefix):
        return _escape_string_content
    if not prefix.strip():
        return _reject_as_filter
    return _escape_jq_key if re.search(r"\.\w*$", prefix) else _escape_jq_literal


def get_json_escaper(prefix: str) -> Escaper | None:
    if _ends_inside_string(prefix):
        return lambda value: json.dumps(value)[1:-1]
    return _escape_json_value if prefix.lstrip().startswith(("{", "[")) else None


def _escape_json_value(value: str) -> str:
    try:
        json.loads(value)
    except ValueError, RecursionError:
        return json.dumps(value)
    return value


def _escape_path_segment(value: str) -> str:
    if unquote(value) in (".", ".."):
        raise EvaluationError("a value in a URL's path cannot be . or ..")
    return _percent_encode(value, ":@,")


def _percent_encode(value: str, safe: str) -> str:
    # Forms join names with `%7C` themselves, so existing percent-escapes are preserved.
    return re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(value, safe + "%", errors="replace"))


def get_url_escaper(prefix: str) -> Escaper | None:
    if not prefix:
        return None
    if "?" in prefix:
        return lambda value: _percent_encode(value, ":@,*/")
    if re.fullmatch(r"\w+://[^/]*", prefix):
        return lambda value: quote(value, ":[]", errors="replace")
    return _escape_path_segment


def get_shell_escaper(prefix: str) -> Escaper:
    closed = _SHELL_CLOSED.match(prefix)
    delimiter = prefix[closed.end() if closed else 0 :][:1]
    # Close the author's quote, append the separately quoted value, and reopen the quote.
    return lambda value: delimiter + shlex.quote(value) + delimiter


def _check_header_value(value: str) -> str:
    if re.search(r"[()]", value):
        raise EvaluationError("a value in a header cannot contain ( or ), which name a credential")
    return value


def get_header_escaper(_prefix: str) -> Escaper:
    return _check_header_value


def _check_file_path(value: str) -> str:
    if ".." in value.split("/"):
        raise EvaluationError("a value in a file's path cannot contain a .. segment")
    return value


def get_path_escaper(_prefix: str) -> Escaper:
    return _check_file_path


Sink = Callable[[str], Escaper | None]

_REST_SINKS: dict[int, Sink] = {1: get_url_escaper, 2: get_json_escaper, 4: get_jq_escaper}
SINKS: dict[str, dict[int, Sink]] = {
    "fn.fnJq": {1: get_jq_escaper},
    "fn.fnReadYamlFile": {0: get_path_escaper, 1: get_jq_escaper},
    "fn.fnReadJsonFile": {0: get_path_escaper, 1: get_jq_escaper},
    "fn.fnLs": {0: get_path_escaper},
    "fn.fnRestBasic": _REST_SINKS,
    "fn.fnRestJwt": _REST_SINKS,
    "fn.fnRestJwtSecure": _REST_SINKS,
    "fn.fnRestAdvanced": _REST_SINKS | {3: get_header_escaper},
    "fn.fnParseHtmlWithRegex": {0: get_url_escaper},
    "fn.fnSsh": {2: get_shell_escaper, 3: get_jq_escaper},
}

# The characters that each sink would interpret as syntax.
_SYNTAX_PATTERNS: dict[Sink, re.Pattern[str]] = {
    get_shell_escaper: re.compile(r"[^\w@%+=:,./-]"),
    get_jq_escaper: re.compile(r'["\\]'),
    get_json_escaper: re.compile(r'["\\]'),
    get_url_escaper: re.compile(r"[?#&]|\.\./|/\.\."),
    get_path_escaper: re.compile(r"\.\./"),
    get_header_escaper: re.compile(r"(base64|username|password)\("),
}


def require_escaped(
    helper: str, arguments: Sequence[JsonValue], unescaped_inputs: Sequence[str]
) -> None:
    """Reject `unescaped_inputs` that reach a sink of `helper` through a variable with syntax."""
    for index, sink in SINKS.get(helper, {}).items():
        argument = arguments[index] if index < len(arguments) else None
        texts = (
            argument.values()
            if sink is get_header_escaper and isinstance(argument, dict)
            else [argument]
        )
        for text in (text.lower() for text in texts if isinstance(text, str)):
            for value in (value.strip().lower() for value in unescaped_inputs):
                # User input may be an entire URL or body, or appear quoted in a command.
                allowed_count = text.count(shlex.quote(value)) if sink is get_shell_escaper else 0
                allowed_count += sink in (get_url_escaper, get_json_escaper) and text.startswith(
                    value
                )
                if _SYNTAX_PATTERNS[sink].search(value) and text.count(value) > allowed_count:
                    raise EvaluationError(
                        f"a value with syntax in it reaches {helper} through a variable"
                    )
