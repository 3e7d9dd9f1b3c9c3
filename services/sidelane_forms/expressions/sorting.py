"""`fn.fnSort`, and the `sort` argument of the REST helpers."""

from functools import partial

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonValue, is_number, to_list, to_text


def sort_rows(rows: JsonValue, order: JsonValue) -> list[JsonValue]:
    if not isinstance(rows, list):
        raise EvaluationError("only an array can be sorted")
    keys = [
        (column, options if isinstance(options, dict) else {})
        for entry in to_list(order)
        for column, options in (entry if isinstance(entry, dict) else {to_text(entry): {}}).items()
    ]
    sorted_rows = list(rows)
    for column, options in reversed(keys):
        sort_key = partial(_get_sort_key, column, bool(options.get("ignoreCase")))
        sorted_rows.sort(key=sort_key, reverse=options.get("direction") == "desc")
    return sorted_rows


def _get_sort_key(column: str, ignore_case: bool, row: JsonValue) -> tuple[int, float, str]:
    value: JsonValue = row.get(column) if isinstance(row, dict) else row
    if is_number(value):
        return 0, value, ""
    if value is None:
        return 2, 0, ""
    return 1, 0, to_text(value).casefold() if ignore_case else to_text(value)
