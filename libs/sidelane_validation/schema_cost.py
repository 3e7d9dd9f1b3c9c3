"""A static upper bound on the cost of validating one byte of JSON against a schema.

The unit is about one simple keyword, such as `type`. What has no such bound costs `math.inf`.
"""

import math
import re
from typing import Any

from pydantic_core import to_json

from sidelane_core.json_pointer import resolve_reference

# Beyond these, compiling the schema is itself too slow for the event loop.
_MAX_SCHEMA_BYTES = 128 * 1024
# Its meta-schema applies `uniqueItems` to each `enum`.
_MAX_DRAFT_4_SCHEMA_BYTES = 8 * 1024
_MAX_TOTAL_PATTERN_COST = 10_000
_MAX_DEPTH = 48

# Numbers may have thousands of digits, and `uniqueItems` is quadratic when hashes collide.
_KEYWORD_COSTS = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), 4),
    **dict.fromkeys(("format", "contentEncoding", "contentMediaType"), 4),
    "multipleOf": 64,
    "uniqueItems": 256,
    "$dynamicRef": math.inf,
    "$recursiveRef": math.inf,
}
_SUPERLINEAR_FORMATS = ("regex", "idn-hostname", "idn-email")
# These contain a subschema or a list of subschemas, all of which may apply to the same value.
_APPLICATORS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "additionalProperties", "contentSchema"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_MAPPED_APPLICATORS = ("patternProperties", "dependentSchemas", "dependentRequired", "dependencies")

# Only syntax that the engine matches without backtracking.
_PATTERN_TOKEN = re.compile(
    r"""(?P<open>\((?:\?:|(?![?*])))
      | (?P<close>\))
      | (?:[*+?]|\{(?P<minimum>[0-9]{1,6})(?:,(?P<maximum>[0-9]{0,6}))?\})\??+(?![*+?{])
      | (?P<atom>
          \[(?:\\.|[^\]\[\\])++\]
        | \\(?:[pP]\{[\w=]+\}|[dDsSwWfnrtvux]|[^A-Za-z0-9<>])
        | [^\\\[\](){*+?]
      )""",
    re.VERBOSE | re.DOTALL,
)


def estimate_pattern_cost(pattern: str) -> float:
    """Estimate from the number of atoms in `pattern`, with counted repetitions expanded."""
    group_sizes, last_size, index = [0.0], 0.0, 0
    while index < len(pattern):
        token = _PATTERN_TOKEN.match(pattern, index)
        if token is None or (token["close"] and len(group_sizes) == 1):
            return math.inf
        index = token.end()
        if token["open"]:
            group_sizes.append(0.0)
        elif token["close"]:
            last_size = group_sizes.pop() + 1
            group_sizes[-1] += last_size
        elif atom := token["atom"]:
            last_size = 16 if "\\p" in atom.lower() else 1 + len(atom) / 16
            group_sizes[-1] += last_size
        elif (count := int(token["maximum"] or token["minimum"] or 1)) > 1:
            group_sizes[-1] += last_size * (count - 1)
    return sum(group_sizes) / 4


class CostEstimator:
    """Estimates the subschemas of `root`, which need not be a valid schema."""

    def __init__(self, root: dict[str, Any], encoded_root: bytes) -> None:
        self._root = root
        is_draft_4 = b"draft-04" in encoded_root
        max_bytes = _MAX_DRAFT_4_SCHEMA_BYTES if is_draft_4 else _MAX_SCHEMA_BYTES
        self._is_oversized = len(encoded_root) > max_bytes
        # A nested identifier changes what a `$ref` below it resolves to.
        id_keyword = "id" if is_draft_4 else "$id"
        id_count = encoded_root.count(f'"{id_keyword}":"'.encode())
        self._has_nested_ids = id_count > isinstance(root.get(id_keyword), str)
        self._costs: dict[int, float] = {}
        self._total_pattern_cost = 0.0

    def estimate_cost(self, schema: object, depth: int = 0) -> float:
        if self._is_oversized or depth > _MAX_DEPTH:
            return math.inf
        if isinstance(schema, list):
            return sum(self.estimate_cost(item, depth + 1) for item in schema)
        if not isinstance(schema, dict):
            return 1
        if id(schema) not in self._costs:
            # A recursive reference reads this value.
            self._costs[id(schema)] = math.inf
            cost = 1 + sum(self._estimate_keyword(*item, depth + 1) for item in schema.items())
            if "unevaluatedProperties" in schema or "unevaluatedItems" in schema:
                # They evaluate the sibling applicators again.
                cost *= 3
            self._costs[id(schema)] = cost
        return self._costs[id(schema)]

    def _estimate_keyword(self, keyword: str, value: object, depth: int) -> float:
        match keyword, value:
            case "$ref", str(reference):
                is_ambiguous = self._has_nested_ids or "%" in reference
                target = None if is_ambiguous else resolve_reference(self._root, reference)
                return math.inf if target is None else self.estimate_cost(target, depth)
            case "properties", dict(properties):
                # Each byte belongs to at most one property.
                costs = (self.estimate_cost(subschema, depth) for subschema in properties.values())
                return len(properties) / 16 + max(costs, default=0)
            case "pattern", str(pattern):
                return self._estimate_pattern(pattern)
            case "required", list(names):
                return len(names) / 2 + len(to_json(names)) / 256
            case (("enum" | "const"), _):
                return 1 + len(to_json(value)) / 64
            case "format", _ if value in _SUPERLINEAR_FORMATS:
                return math.inf
            case _, dict(subschemas) if keyword in _MAPPED_APPLICATORS:
                patterns = subschemas if keyword == "patternProperties" else ()
                pattern_cost = sum(map(self._estimate_pattern, patterns))
                return pattern_cost + self.estimate_cost(list(subschemas.values()), depth)
            case _ if keyword in _APPLICATORS:
                return self.estimate_cost(value, depth)
        return _KEYWORD_COSTS.get(keyword, 0)

    def _estimate_pattern(self, pattern: str) -> float:
        cost = estimate_pattern_cost(pattern)
        if math.isfinite(cost):
            self._total_pattern_cost += cost + 16
        return math.inf if self._total_pattern_cost > _MAX_TOTAL_PATTERN_COST else cost
