"""Compiles an expression with placeholders to constant JavaScript that reads an array of values.

No value is ever part of the source, so none can be code. `'a/$(x)'` becomes
`"a/".concat(__v[0])`, and `$(n) + 1` becomes `__v[0] + 1`.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

from sidelane_forms.expressions import escaping
from sidelane_forms.expressions.placeholders import Reference, parse_reference, parse_template
from sidelane_forms.expressions.tokens import Token, decode_escapes, is_value_expected, tokenize
from sidelane_forms.js_values import UNDEFINED, JsonValue, map_strings, to_text

PlaceholderContext = Literal["code", "text", "quoted"]
# Literal strings, interleaved with placeholder indexes.
Segments = tuple[str | int, ...]

_BOUNDARY_TOKEN = Token("punctuator", "", "")
_COMPARISONS = ("==", "===", "!=", "!==")
_ESCAPING_FUNCTIONS = ("JSON.stringify", "encodeURIComponent")
_AFTER_URL_HOST = re.compile(r"(\?|(?<![/:])/(?!/))(?!.*://[^/?]*$)")
_PURE_HELPERS = ("fnJq", "fnSort", "fnCopy", "fnCidr", "fnTime", "fnGetNumberedName")


@dataclass(frozen=True, slots=True)
class Placeholder:
    reference: Reference
    context: PlaceholderContext
    escape: escaping.Escaper | None
    in_url: bool
    may_be_host: bool
    # Outside any helper call, so it may reach a helper unescaped through a variable.
    is_unescaped: bool

    def build_argument(self, value: JsonValue, *, trusted: bool) -> JsonValue:
        if self.context == "text" or (self.context == "quoted" and value is not UNDEFINED):
            value = to_text(value)
        return map_strings(value, self.escape) if self.escape and not trusted else value


@dataclass(frozen=True, slots=True)
class Expression:
    source: str
    placeholders: tuple[Placeholder, ...]
    local: bool
    has_lookup: bool
    # Most real expressions are one string, or one helper called with strings and placeholders.
    # Those need no interpreter: `plain` has the string, or the arguments of `helper`.
    helper: str
    simple_terms: tuple[Segments, ...] | None
    # All its strings and placeholders, with a line break wherever no `+` joins them.
    outline: Segments


@dataclass
class _Bracket:
    punctuator: str
    callee: str
    argument_index: int = 0
    argument_prefix: str = ""

    @property
    def sink(self) -> escaping.Sink | None:
        return escaping.SINKS.get(self.callee, {}).get(self.argument_index)


def compile_expression(text: str, *, local: bool) -> Expression:
    tokens = list(tokenize(text))
    generator = _CodeGenerator()
    padded = [_BOUNDARY_TOKEN, *tokens, _BOUNDARY_TOKEN]
    source = "".join(
        token.space + generator.compile_token(previous_token, token, next_token)
        for previous_token, token, next_token in zip(padded, tokens, padded[2:], strict=False)
    ).strip()
    if source.startswith("{") and source.endswith("}"):
        source = f"({source})"
    helper_names = [
        t.text for t in tokens if t.kind == "word" and re.match(r"(\.\.\.)?fnc?\b", t.text)
    ]
    looks_up = not local and any(name.split(".")[-1] not in _PURE_HELPERS for name in helper_names)
    helper, plain = _parse_simple_expression(tokens, generator.terms, local)
    return Expression(
        source, tuple(generator.placeholders), local, looks_up, helper, plain, (*generator.outline,)
    )


def _parse_simple_expression(
    tokens: list[Token], terms: list[Segments], local: bool
) -> tuple[str, tuple[Segments, ...] | None]:
    shape = "".join(
        {"string": "s", "placeholder": "p", "punctuator": t.text}.get(t.kind, "?") for t in tokens
    )
    term = r"(?:p|s(?:\+s)*)"
    if re.fullmatch(term, shape):
        helper = ""
    elif re.fullmatch(rf"\?\({term}(?:,{term})*\)", shape) and not local:
        helper = tokens[0].text
        if not re.fullmatch(r"fnc?\.\w+", helper):
            return "", None
    else:
        return "", None
    rest = iter(terms)
    return helper, tuple(
        tuple(segment for _ in re.findall("[sp]", argument) for segment in next(rest))
        for argument in shape.split(",")
    )


@dataclass
class _CodeGenerator:
    placeholders: list[Placeholder] = field(default_factory=list)
    terms: list[Segments] = field(default_factory=list)
    outline: list[str | int] = field(default_factory=list)
    _concatenated_text: str = ""
    _brackets: list[_Bracket] = field(default_factory=list)
    _is_compared: bool = False

    def compile_token(self, previous_token: Token, token: Token, next_token: Token) -> str:
        self._is_compared = previous_token.text in _COMPARISONS or next_token.text in _COMPARISONS
        if token.kind in ("word", "regex", "punctuator") and token.text != "+":
            self.outline.append("\n")
            self._concatenated_text = ""
        match token.kind:
            case "punctuator":
                self._track_brackets(previous_token, token.text)
            case "template":
                return self._compile_template(token.text)
            case "regex":
                return self._compile_regex(token.text)
            case "string" | "placeholder":
                code = self._compile_term(token)
                in_object = bool(self._brackets) and self._brackets[-1].punctuator == "{"
                is_key = in_object and previous_token.text in ("{", ",") and next_token.text == ":"
                return f"[{code}]" if is_key else code
        return token.text

    def _track_brackets(self, previous_token: Token, punctuator: str) -> None:
        if punctuator in ("(", "[", "{"):
            callee = (
                "" if is_value_expected(previous_token) else previous_token.text.removeprefix("...")
            )
            self._brackets.append(_Bracket(punctuator, callee))
        elif punctuator in (")", "]", "}") and self._brackets:
            self._brackets.pop()
        elif punctuator == "," and self._brackets:
            self._brackets[-1].argument_index += 1
            self._brackets[-1].argument_prefix = ""

    def _compile_term(self, token: Token) -> str:
        if token.kind == "placeholder":
            index = self._add_placeholder(parse_reference(token.text[2:-1]), "code")
            self.terms.append((index,))
            return f" __v[{index}]"
        parts = parse_template(token.text[1:-1])
        context: PlaceholderContext = (
            "quoted" if len(parts) == 1 and token.text[0] == "'" else "text"
        )
        segments = tuple(
            self._add_literal(part)
            if isinstance(part, str)
            else self._add_placeholder(part, context)
            for part in parts
        )
        self.terms.append(segments)
        codes = [json.dumps(p) if isinstance(p, str) else f" __v[{p}]" for p in segments] or ['""']
        return codes[0] if len(codes) == 1 else f'"".concat({",".join(codes)})'

    def _compile_template(self, text: str) -> str:
        code = ""
        for part in parse_template(text):
            if isinstance(part, str):
                self._add_literal(part.removeprefix("`").removeprefix("}").removesuffix("${"))
                code += part
            else:
                code += f"${{__v[{self._add_placeholder(part, 'text')}]}}"
        return code

    def _compile_regex(self, text: str) -> str:
        pattern, _, flags = text[1:].rpartition("/")
        codes = [
            json.dumps(part)
            if isinstance(part, str)
            else f"__literal(__v[{self._add_placeholder(part, 'text')}])"
            for part in parse_template(pattern)
        ]
        return f' RegExp({"+".join(codes)},"{flags}")'

    def _add_literal(self, raw_text: str) -> str:
        text = decode_escapes(raw_text)
        self.outline.append(text)
        self._record_text(text)
        return text

    def _record_text(self, text: str) -> None:
        self._concatenated_text += text
        if not self._is_compared:
            for bracket in self._brackets:
                bracket.argument_prefix += text

    def _add_placeholder(self, target: Reference, context: PlaceholderContext) -> int:
        bracket = self._find_sink_argument()
        escape = bracket.sink(bracket.argument_prefix) if bracket and bracket.sink else None
        in_url = bracket is not None and bracket.sink is escaping.get_url_escaper
        calls = [
            open_bracket for open_bracket in self._brackets if open_bracket.callee in escaping.SINKS
        ]
        after_url = any(
            open_bracket.callee.startswith("fn.fnRest") and open_bracket.argument_index > 1
            for open_bracket in calls[-1:]
        )
        may_be_host = not (
            self._is_compared or after_url or _AFTER_URL_HOST.search(self._concatenated_text)
        )
        self.outline.append(len(self.placeholders))
        self.placeholders.append(
            Placeholder(
                target, context, escape, in_url, may_be_host, not (calls or self._is_compared)
            )
        )
        self._record_text("x")
        return len(self.placeholders) - 1

    def _find_sink_argument(self) -> _Bracket | None:
        """Return the enclosing helper argument that requires escaping, if there is one."""
        if self._is_compared:
            return None
        is_structured = False
        for bracket in reversed(self._brackets):
            if bracket.callee in _ESCAPING_FUNCTIONS:
                return None
            if bracket.sink is escaping.get_json_escaper and is_structured:
                return None
            if bracket.sink:
                return bracket
            is_structured = is_structured or bracket.punctuator != "("
        return None
