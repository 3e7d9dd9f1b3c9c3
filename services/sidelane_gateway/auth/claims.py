"""Reading the claims of a JWT by path."""

from typing import Any

Claims = dict[str, Any]


def get_claim(claims: Claims, path: str) -> Any:
    """Return the claim at the dotted `path`, or None. A name may contain dots, as a URL does."""
    if path in claims:
        return claims[path]
    for name, value in claims.items():
        if isinstance(value, dict) and path.startswith(f"{name}."):
            nested_value = get_claim(value, path[len(name) + 1 :])
            if nested_value is not None:
                return nested_value
    return None
