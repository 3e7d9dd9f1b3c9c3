"""The CEL expression of a policy: what it reads, what it can cost, and its evaluation.

`cel` converts every value in the context and has no cost limit, and its API exposes no syntax
tree. The fields that an expression reads, and its loops, are therefore found from its tokens.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

lazy import cel

from sidelane_core.errors import ServiceError, make_validation_error

# `cel` imports its command line, with Rich and prompt_toolkit, which would block the event loop
# for about 100 ms at the first condition.
sys.modules.setdefault("cel.cli", ModuleType("cel.cli"))

# In units of `Condition.estimate_cost`: a few milliseconds at most.
MAX_INLINE_COST = 500_000

# The members of each context variable. None means any.
_CONTEXT_FIELDS: Mapping[str, Sequence[str] | None] = {
    "tool": ("name", "read_only"),
    "arguments": None,
    "caller": ("key", "key_name", "user", "end_user", "scopes"),
    "variables": None,
    "conversation": ("untrusted",),
}
_LOOP_MACROS = frozenset({"all", "exists", "exists_one", "existsOne", "filter", "map"})
_TYPE_NAMES = frozenset(
    {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
)
_FUNCTIONS = frozenset(
    {
        *("size", "contains", "startsWith", "endsWith", "matches"),
        *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
        *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
        *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
    }
)
_TOKEN = re.compile(
    r"""
    //[^\n]*
    | [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"]*" | '[^']*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?'''
              | "(?:\\.|[^\\"])*" | '(?:\\.|[^\\'])*' )
    | `[^`]*` | \w+ | \S
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_PLAIN_STRING = re.compile(r""""[^"\\]*"|'[^'\\]*'""")
_SYNTAX_ERROR_POSITION = re.compile(r"ERROR: <input>:(\d+):(\d+):")
_PADDING = [""] * 3


class Condition:
    def __init__(self, source: str) -> None:
        self.source = source
        tokens = [token for token in _TOKEN.findall(source) if not token.startswith("//")]
        self.is_always_true = tokens == ["true"]
        self._token_count = len(tokens)
        # For each context variable that it reads, the members that it names, or None for all.
        self.fields: dict[str, frozenset[str] | None] = {}
        self._loop_variables: list[str] = []
        self._has_regex = False
        tokens = [*_PADDING, *tokens, *_PADDING]
        for index, token in enumerate(tokens):
            if token in _CONTEXT_FIELDS and tokens[index - 1] != ".":
                member, members = _find_member(tokens, index), self.fields.get(token, frozenset())
                self.fields[token] = (
                    None if member is None or members is None else members | {member}
                )
            elif token in _LOOP_MACROS and tokens[index + 1] == "(":
                self._loop_variables.append(tokens[index + 2])
            elif token == "matches" and tokens[index + 1] == "(":
                self._has_regex = True
        self.fields_key = frozenset(self.fields.items())

    def check_source(self) -> None:
        """Reject an expression that does not compile, or that uses a name that is not defined."""
        try:
            program = _compile_program(self.source)
        except ValueError as error:
            positions = _SYNTAX_ERROR_POSITION.findall(str(error))
            location = " at line {}, column {}".format(*positions[0]) if positions else ""
            raise _make_error(f"is not valid CEL: it has a syntax error{location}.") from None
        for name in sorted(_CONTEXT_FIELDS.keys() & self._loop_variables):
            raise _make_error(f"cannot use {name} as the variable of a macro.")
        for name in program.variables():
            if name not in {*_CONTEXT_FIELDS, *_TYPE_NAMES, *self._loop_variables}:
                raise _make_error(f"reads {name}. It can read {', '.join(_CONTEXT_FIELDS)}.")
        for name in program.functions():
            # The other names are operators.
            if name[0].isalpha() and name not in _FUNCTIONS:
                raise _make_error(f"calls {name}, which is not a function of standard CEL.")
        for name, members in self.fields.items():
            if defined := _CONTEXT_FIELDS[name]:
                for member in sorted((members or frozenset()).difference(defined)):
                    raise _make_error(f"reads {name}.{member}. {name} has {', '.join(defined)}.")
        if self.fields.get("variables", ()) is None:
            raise _make_error("must name each variable that it reads, as in variables.region.")

    def reads_field(self, name: str, member: str) -> bool:
        members = self.fields.get(name, frozenset())
        return members is None or member in members

    def estimate_cost(self, input_bytes: int) -> float:
        """Return an upper bound of the evaluation steps for a context of `input_bytes` as JSON."""
        # A regular expression is compiled at each evaluation, which can take 100 ms.
        if self._has_regex or len(self._loop_variables) > 2:
            return float("inf")
        element_count = float(input_bytes + len(self.source))
        return self._token_count * element_count ** (len(self._loop_variables) + 1)


def convert_context(context: dict[str, Any]) -> cel.Context | dict[str, Any]:
    """Convert `context` once for several evaluations. If that fails, so will each of them."""
    try:
        return cel.Context(context)
    except ValueError:
        return context


def evaluate_condition(source: str, context: cel.Context | dict[str, Any]) -> bool | str:
    """Return the value of `source`, or why it failed. CEL's own messages can contain values."""
    try:
        value = _compile_program(source).execute(context)
    except KeyError, IndexError:
        return "it reads a field or an index that is absent"
    except TypeError:
        return "an operand has the wrong type"
    except MemoryError:
        raise
    except Exception:
        return "an operation failed"
    return value if isinstance(value, bool) else "its value is not a boolean"


@lru_cache(maxsize=4096)
def _compile_program(source: str) -> cel.Program:
    return cel.compile(source)


def _find_member(tokens: Sequence[str], index: int) -> str | None:
    """Return `m` if `tokens[index]` is the `v` of `v.m`, `v["m"]` or `"m" in v`."""
    first, second, third = tokens[index + 1 : index + 4]
    if first == ".":
        return second if _IDENTIFIER.fullmatch(second) and third != "(" else None
    if first == "[":
        return second[1:-1] if _PLAIN_STRING.fullmatch(second) and third == "]" else None
    preceding, literal, operator = tokens[index - 3 : index]
    if operator == "in" and preceding != "+" and _PLAIN_STRING.fullmatch(literal):
        return literal[1:-1]
    return None


def _make_error(reason: str) -> ServiceError:
    return make_validation_error("when", f"when {reason}")
