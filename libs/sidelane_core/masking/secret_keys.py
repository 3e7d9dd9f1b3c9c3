"""Masks the values of a form whose keys look like the names of secrets."""

import re
from typing import Any

NOLOG = "**NOLOG**"
SECRET_WORDS = "passw(?:or)?d|passphrase|secret|token"
SECRET_KEY = re.compile(f"{SECRET_WORDS}|(api|private)[_-]?key$", re.I)


def mask_secret_keys(value: Any) -> Any:
    """Mask each string in the JSON `value` whose key matches a secret name."""
    if isinstance(value, list):
        return [mask_secret_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: NOLOG if isinstance(item, str) and SECRET_KEY.search(key) else mask_secret_keys(item)
        for key, item in value.items()
    }
