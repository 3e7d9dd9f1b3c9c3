"""Finds templates that compile but probably do not send what their author intended.

Compilation cannot reject these, because a stored declaration must always load.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from sidelane_core.errors import ErrorDetail

ARGUMENT_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}")


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield each item nested in `value` that is neither a dict nor a list."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_leaves(item)
    else:
        yield value


def find_undeclared_placeholders(value: Any, arguments: Collection[str] = ()) -> list[str]:
    """Return each name not in `arguments` for which a string in `value` is exactly `{name}`."""
    texts = (leaf for leaf in iterate_leaves(value) if isinstance(leaf, str))
    matches = filter(None, (ARGUMENT_PLACEHOLDER.fullmatch(text.strip()) for text in texts))
    return list(dict.fromkeys(match[1] for match in matches if match[1] not in arguments))


def describe_undeclared_placeholder(
    field: str, location: str, name: str, remedy: str
) -> ErrorDetail:
    return ErrorDetail(
        field, f"{{{name}}} in {location} is literal text, not a placeholder. {remedy}", location
    )


def describe_optional_variable(name: str, consequence: str) -> str:
    return (
        f"The call variable {name} is optional and has no default, so a request without it "
        f"{consequence}. If it is a filter, add it to call_variables.required."
    )


def mentions_graphql(text: str) -> bool:
    return "graphql" in text.lower()
