"""Rewrites a schema so that a failed `anyOf` or `oneOf` collects no errors from its branches.

The validator otherwise keeps every error of every branch, which is exponential in a recursive
schema. We report only the outer error.
"""

import re
from typing import Any

_BRANCH_POINTER = re.compile(r"/(?:anyOf|oneOf)/[0-9]+(?=/|\Z)")
_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def suppress_branch_errors(root: dict[str, Any]) -> dict[str, Any]:
    """Return a schema equivalent to `root` whose branches are evaluated only as booleans."""
    # `if` keeps the annotations that `unevaluatedProperties` reads, but older drafts lack it.
    has_if = not re.search(r"draft-0[46]", str(root.get("$schema")))
    pointer_suffix = "/if" if has_if else "/not/not"

    def wrap_branch(branch: Any) -> Any:
        return {"if": branch, "else": False} if has_if else {"not": {"not": branch}}

    def rewrite_schema(schema: Any) -> Any:
        if isinstance(schema, list):
            return [rewrite_schema(item) for item in schema]
        if isinstance(schema, dict):
            return {keyword: rewrite_keyword(keyword, value) for keyword, value in schema.items()}
        return schema

    def rewrite_keyword(keyword: str, value: Any) -> Any:
        if keyword in _DATA_KEYWORDS:
            return value
        if keyword == "$ref" and isinstance(value, str):
            return _BRANCH_POINTER.sub(rf"\g<0>{pointer_suffix}", value)
        if keyword in ("anyOf", "oneOf") and isinstance(value, list):
            return [wrap_branch(rewrite_schema(branch)) for branch in value]
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            return {name: rewrite_schema(subschema) for name, subschema in value.items()}
        return rewrite_schema(value)

    return {keyword: rewrite_keyword(keyword, value) for keyword, value in root.items()}
