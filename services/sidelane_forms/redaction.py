"""Redacts secrets that are identified only by their key or path."""

import re
from collections.abc import Collection, Iterator

from sidelane_core.masking.secret_keys import NOLOG, SECRET_KEY, SECRET_WORDS, mask_secret_keys
from sidelane_forms.js_values import JsonValue, is_number

__all__ = ["NOLOG", "SECRET_WORDS", "iter_masked_strings", "mask_constants", "mask_secret_keys"]

# A number under `token_ttl` is a setting, and under `db_password` a secret.
_SECRET_SUFFIX = re.compile(f"(?:{SECRET_WORDS})$", re.I)


def mask_constants(
    value: JsonValue, token_paths: Collection[tuple[str, ...]], path: tuple[str, ...] = ()
) -> JsonValue:
    """Mask all strings below a secret key in `value`, and the values at `token_paths`."""
    if isinstance(value, dict):
        return {key: mask_constants(item, token_paths, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [
            mask_constants(item, token_paths, (*path, str(index)))
            for index, item in enumerate(value)
        ]
    if isinstance(value, str) and value:
        return NOLOG if path in token_paths or any(map(SECRET_KEY.search, path)) else value
    is_secret = is_number(value) and (path in token_paths or _SECRET_SUFFIX.search(path[-1]))
    return NOLOG if is_secret else value


def iter_masked_strings(value: JsonValue, masked: JsonValue) -> Iterator[str]:
    """Yield, as strings, the scalars of `value` that differ in its masked copy `masked`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iter_masked_strings(item, masked[key])
    elif isinstance(value, list):
        for item, masked_item in zip(value, masked, strict=True):
            yield from iter_masked_strings(item, masked_item)
    elif value != masked:
        yield str(value)
