"""Finds the option that a submitted value or a default refers to."""

from sidelane_forms.definitions.form import FormField
from sidelane_forms.engine.state import OptionIndexes, Violation
from sidelane_forms.js_values import (
    ALL,
    AUTO,
    NONE,
    JsonValue,
    is_empty,
    is_strictly_equal,
    to_json,
    to_list,
    to_text,
)


class OptionMatcher:
    def __init__(self, field: FormField, options: list[JsonValue], indexes: OptionIndexes) -> None:
        self._field = field
        self._options = options
        self._indexes = indexes
        # Set by `choose`: the items of the value that match no option, or several.
        self.invalid_choices: tuple[JsonValue, ...] = ()

    def unwrap_default(self, default: JsonValue) -> JsonValue:
        """Unwrap a one-item `default` of a single choice, unless that list is an option."""
        is_wrapped = not self._field.multiple and isinstance(default, list) and len(default) == 1
        return default[0] if is_wrapped and default not in self._options else default

    def match_value(self, value: JsonValue) -> tuple[JsonValue, Violation | None]:
        """Replace each item of `value` with its option, if exactly one option matches."""
        field = self._field
        if value == [] and not field.multiple:
            return NONE, None
        if is_empty(value) or value in (AUTO, NONE):
            return value, None
        if value == ALL:
            return (list(self._options) if field.multiple else NONE), None
        requested = to_list(value) if field.multiple else [value]
        matches_by_item = [self._find_candidates(item) for item in requested]
        selected = [
            self._get_option_value(matches[0]) if len(matches) == 1 else item
            for item, matches in zip(requested, matches_by_item, strict=True)
        ]
        self.invalid_choices = tuple(
            item
            for item, matches in zip(requested, matches_by_item, strict=True)
            if len(matches) != 1
        )
        violation = None
        if not all(matches_by_item):
            violation = Violation("notInOptions", "must be one of the options")
        elif any(len(matches) > 1 for matches in matches_by_item):
            violation = Violation(
                "notInOptions", "matches several options; send more of the record"
            )
        return (selected if field.multiple else selected[0]), violation

    def _get_option_value(self, option: JsonValue) -> JsonValue:
        is_labelled = self._field.type == "radio" and isinstance(option, dict)
        return option.get("value", option) if is_labelled else option

    def _find_candidates(self, requested: JsonValue) -> list[JsonValue]:
        matches = (
            self._match_record(requested)
            if isinstance(requested, dict)
            else self._match_scalar(requested)
        )
        if len(matches) < 2:
            return matches
        exact_matches = [option for option in matches if is_strictly_equal(option, requested)]
        return exact_matches[:1] or list(
            {to_json(item, sort=True): item for item in matches}.values()
        )

    def _match_record(self, requested: JsonValue) -> list[JsonValue]:
        if not requested:
            return []
        first, cell = next(iter(requested.items()))
        matching_options = [
            option
            for option in self._find_by_column(first, cell)
            if isinstance(option, dict)
            and all(
                key in option and is_strictly_equal(option[key], value)
                for key, value in requested.items()
            )
        ]
        # A record from an earlier response may be stale in a column such as free space.
        key = self._field.spec.value_column or self._get_first_column()
        return matching_options or (
            self._find_by_column(key, requested[key]) if key in requested else []
        )

    def _match_scalar(self, requested: JsonValue) -> list[JsonValue]:
        spec = self._field.spec
        radio_columns = ["value"] if spec.type == "radio" else []
        key = spec.value_column or self._get_first_column()
        for column in (*radio_columns, key, spec.preview_column, *spec.columns):
            if matches := self._find_by_column(column, requested):
                return matches
        return self._find_by_column(None, requested)

    def _get_first_column(self) -> str:
        first = self._options[0] if self._options else None
        return next(iter(first), "") if isinstance(first, dict) else ""

    def _find_by_column(self, column: str | None, cell: JsonValue) -> list[JsonValue]:
        """Return the options with `cell` in `column`, or in any column if `column` is None."""
        if column not in self._indexes:
            index = self._indexes[column] = {}
            for option in self._options:
                for option_cell in _get_cells(option, column):
                    index.setdefault(to_text(option_cell), []).append(option)
        return self._indexes[column].get(to_text(cell), [])


def _get_cells(option: JsonValue, column: str | None) -> list[JsonValue]:
    if not isinstance(option, dict):
        return [option]
    if column is None:
        return list(option.values())
    return [option[column]] if column in option else []
