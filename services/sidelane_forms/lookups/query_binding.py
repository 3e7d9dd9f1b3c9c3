"""Binds values to the placeholders of a form's query, without allowing injection."""

import json
import re
from collections.abc import Mapping

from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.placeholders import (
    PLACEHOLDER,
    Reference,
    find_references,
    parse_template,
)
from sidelane_forms.js_values import (
    UNDEFINED,
    JsonObject,
    JsonValue,
    is_nullish,
    is_number,
    to_json,
    to_list,
    to_text,
)

_STANDARD_STRING = r"'(?:''|[^'])*+'"
_BACKSLASH_STRING = r"'(?:''|\\.|[^'\\])*+'"
_QUOTED_NAME = r'"(?:""|[^"])*+"'
_COMMENT = r"--[^\n]*|/\*.*?\*/"


def _compile_grammar(string: str, name: str, comment: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<bare>{PLACEHOLDER.pattern})|(?P<string>{string})|(?P<name>{name})"
        rf"|(?P<comment>{comment})|\w+|.",
        re.DOTALL,
    )


_STANDARD_GRAMMAR = _compile_grammar(rf"[nN]?{_STANDARD_STRING}", _QUOTED_NAME, _COMMENT)
_GRAMMARS = {
    "mysql": _compile_grammar(
        rf"[nN]?{_BACKSLASH_STRING}|" + _BACKSLASH_STRING.replace("'", '"'),
        r"`[^`]*`",
        r"(?:--\s|#)[^\n]*|/\*.*?\*/",
    ),
    "postgresql": _compile_grammar(
        rf"[eE]{_BACKSLASH_STRING}|[nN]?{_STANDARD_STRING}",
        rf"{_QUOTED_NAME}|(?P<tag>\$\w*\$).*?(?P=tag)",
        _COMMENT,
    ),
}
_MONGO_TERM = re.compile(rf'(?P<term>"(?:\\.|[^"\\])*+"|{PLACEHOLDER.pattern})(?P<colon>\s*:)?')
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*|[0-9]+(\.[0-9]+)?", re.ASCII)
# In a LIKE pattern, \% and \_ keep their backslash.
_BACKSLASH_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "%": "\\%", "_": "\\_"}


def bind_sql(text: str, values: Mapping[str, JsonValue], dialect: str) -> tuple[str, JsonObject]:
    """Return a statement for SQLAlchemy's `text()` and its parameters.

    Each string literal in `text` that contains a placeholder becomes one parameter.
    """
    statement = ""
    parameters: JsonObject = {}
    for token in _GRAMMARS.get(dialect, _STANDARD_GRAMMAR).finditer(text):
        token_text = token[0]
        if token["comment"] and token_text.startswith("/*") and "/*" in token_text[2:]:
            raise EvaluationError("a query cannot have a comment inside a comment")
        if token["string"] and find_references(token_text):
            name = f"p{len(parameters)}"
            has_backslash_escapes = dialect == "mysql" or token_text[0] in "eE"
            parameters[name] = _render_string_literal(
                token_text.lstrip("eEnN"), values, has_backslash_escapes
            )
            statement += f" :{name} "
            continue
        if token["bare"] or token["name"]:
            parts = parse_template(token_text)
            token_text = "".join(
                part if isinstance(part, str) else _render_unquoted_value(part, values[part.text])
                for part in parts
            )
        statement += token_text.replace(":", "\\:")
    return statement, parameters


def _render_string_literal(
    literal: str, values: Mapping[str, JsonValue], has_backslash_escapes: bool
) -> str | None:
    quote, parts = literal[0], parse_template(literal[1:-1])
    if len(parts) == 1 and isinstance(parts[0], Reference) and is_nullish(values[parts[0].text]):
        return None

    def decode_escape(match: re.Match[str]) -> str:
        escaped = match[0][1]
        return quote if match[0][0] == quote else _BACKSLASH_ESCAPES.get(escaped, escaped)

    escapes = quote * 2 + (r"|\\." if has_backslash_escapes else "")
    return "".join(
        re.sub(escapes, decode_escape, part)
        if isinstance(part, str)
        else _render_quoted_value(values[part.text])
        for part in parts
    )


def _render_quoted_value(value: JsonValue) -> str:
    return "" if is_nullish(value) else to_text(value)


def _render_unquoted_value(placeholder: Reference, value: JsonValue) -> str:
    if is_nullish(value) or value == []:
        return "NULL"
    if isinstance(value, list) and all(map(is_number, value)):
        return ",".join(_render_unquoted_value(placeholder, item) for item in value)
    text = to_text(value)
    if re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text) or (is_number(value) and value < 0):
        return f"({text})"  # after another minus it would start a comment
    if is_number(value) or _IDENTIFIER.fullmatch(text):
        return text
    raise EvaluationError(
        f"$({placeholder.text}) is outside quotes, where only a number or an identifier is allowed"
    )


def bind_mongo(text: str, values: Mapping[str, JsonValue]) -> tuple[str, str, str]:
    """Return the database, the collection and the JSON filter of the query `text`."""
    if text.count("~") < 2:
        raise EvaluationError("a MongoDB query is written as database~collection~filter")
    *names, filter_template = text.split("~", 2)
    database, collection = (
        "".join(
            part if isinstance(part, str) else _render_unquoted_value(part, values[part.text])
            for part in parse_template(name.strip())
        )
        for name in names
    )
    if find_references(filter_template) and re.search(
        r"\$(where|function|accumulator)\b", filter_template
    ):
        raise EvaluationError("a filter with a placeholder cannot run JavaScript")

    def render_term(token: re.Match[str]) -> str:
        text = _render_mongo_term(token["term"], values)
        # A leading $ makes a key an operator, and in $expr it makes a string a field's path.
        is_code = token["colon"] or '"$expr"' in filter_template
        if is_code and re.match(r'"?\$\(', token["term"]) and re.search(r'(?<!\\)"\$', text):
            raise EvaluationError("a value cannot start with $ in a filter's key or in $expr")
        return text + (token["colon"] or "")

    return database, collection, _MONGO_TERM.sub(render_term, filter_template).strip() or "{}"


def _render_mongo_term(term: str, values: Mapping[str, JsonValue]) -> str:
    if term.startswith('"'):
        return "".join(
            part
            if isinstance(part, str)
            else json.dumps(_render_quoted_value(values[part.text]))[1:-1]
            for part in parse_template(term)
        )
    value = values[term[2:-1]]
    if any(isinstance(item, list | dict) for item in to_list(value)):
        raise EvaluationError(f"{term} contains an object, which could act as an operator")
    return to_json(None if value is UNDEFINED else value)
