"""Masking of response headers, which often quote the request's URL."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from sidelane_core.masking import Masker
from sidelane_core.masking.encodings import MIN_SECRET_LENGTH

_SHORT_NUMBER_ENTRY = re.compile(
    rf"(?<=[?&])([^=&?#<>\s]{{1,128}})=([0-9]{{1,{MIN_SECRET_LENGTH - 1}}})(?=[&#>]|\Z)"
)
_NAME_SEPARATORS = re.compile(r"[\W_]+")


def mask_headers(
    headers: Mapping[str, str], masker: Masker, argument_names: Iterable[str]
) -> dict[str, str]:
    """Apply `masker`, except to a short number in a query entry that one of `argument_names` sets.

    `page=2` equals the variable `account_id: 2` only by coincidence. Masking it would hide the next
    page, and would disclose the variable.
    """
    exempt_names = set(map(normalize_name, argument_names))
    return {name: _mask_value(value, masker, exempt_names) for name, value in headers.items()}


def _mask_value(value: str, masker: Masker, exempt_names: set[str]) -> str:
    # Long values go first, because one may contain an exempt entry.
    value = masker.exclude_words().mask_text(value)
    parts: list[str] = []
    position = 0
    for entry in _SHORT_NUMBER_ENTRY.finditer(value):
        if normalize_name(unquote(entry[1])) in exempt_names:
            parts += masker.mask_text(value[position : entry.start()]), entry[0]
            position = entry.end()
    return "".join([*parts, masker.mask_text(value[position:])])


def normalize_name(name: str) -> str:
    """Map `page[size]`, `pageSize` and `page_size` to the same name."""
    return _NAME_SEPARATORS.sub("", name).casefold()
