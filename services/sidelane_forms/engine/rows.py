"""Creates scopes for the rows of a list or table, and for a subform's or wizard step's object."""

from sidelane_forms.definitions.form import Form, FormField
from sidelane_forms.engine.state import FieldState, Scope, Violation
from sidelane_forms.errors import FormError
from sidelane_forms.js_values import JsonObject, JsonValue, is_nullish, is_truthy, to_json, to_list

MAX_ROWS = 500


def create_row_scopes(
    scope: Scope, state: FieldState, subform: Form, value: JsonValue, initial_rows: JsonValue
) -> list[Scope]:
    """Return an unresolved scope per row of `value`. List-level violations go to `state`."""
    field = state.field
    records = value if field.has_rows else [value]
    if not isinstance(records, list) or not all(isinstance(row, dict) for row in records):
        shape = "a list of objects" if field.has_rows else "an object"
        state.value_errors += (Violation("type", f"must be {shape}"),)
        return []
    if not field.has_rows:
        return [Scope(subform, scope.context, value, scope)]
    scope.context.row_count += len(records)
    if scope.context.row_count > MAX_ROWS:
        raise FormError("invalid_request", f"A form takes at most {MAX_ROWS} rows in all.")
    existing = _InitialRows(
        field, subform, [row for row in to_list(initial_rows) if isinstance(row, dict)]
    )
    rows = [_create_row_scope(scope, field, subform, record, existing) for record in records]
    state.value_errors += existing.find_violations(rows)
    return rows


def _create_row_scope(
    scope: Scope, field: FormField, subform: Form, record: JsonObject, existing: _InitialRows
) -> Scope:
    markers = {marker: True for marker in field.markers if is_truthy(record.get(marker))}
    row = Scope(
        subform,
        scope.context,
        record,
        scope,
        extra_cells=existing.get_passthrough_cells(record) | markers,
    )
    row.is_deleted = field.spec.delete_marker in markers
    row.is_new = field.insert_marker in markers or not existing.has_row(record)
    return row


class _InitialRows:
    """The rows that the list's default or source provided."""

    def __init__(self, field: FormField, subform: Form, initial_rows: list[JsonObject]) -> None:
        self._field = field
        self._subform = subform
        self._initial_rows = initial_rows
        self._key_columns = field.spec.readonly_columns or list(subform.fields)[:1]
        self._keys = {self._get_row_key(initial_row) for initial_row in initial_rows}
        self._undeclared_cells = {
            to_json(self._get_undeclared_cells(initial_row), sort=True)
            for initial_row in initial_rows
        }

    def _get_row_key(self, record: JsonObject) -> str:
        return to_json([record.get(column) for column in self._key_columns], sort=True)

    def _get_undeclared_cells(self, record: JsonObject) -> JsonObject:
        known = (self._subform.fields, self._field.markers)
        return {key: cell for key, cell in record.items() if not any(key in k for k in known)}

    def has_row(self, record: JsonObject) -> bool:
        return self._get_row_key(record) in self._keys

    def get_passthrough_cells(self, record: JsonObject) -> JsonObject:
        """Return a table row's undeclared columns (an id), if the table's source provided them."""
        undeclared_cells = self._get_undeclared_cells(record) if self._subform.inline else {}
        return (
            undeclared_cells
            if undeclared_cells and to_json(undeclared_cells, sort=True) in self._undeclared_cells
            else {}
        )

    def find_violations(self, rows: list[Scope]) -> tuple[Violation, ...]:
        spec, marker = self._field.spec, self._field.insert_marker
        added_rows = [row for row in rows if marker in row.extra_cells]
        retained_rows = [
            row for row in rows if marker not in row.extra_cells and not row.is_deleted
        ]
        violations = []
        if not spec.allow_insert and (added_rows or len(rows) > len(self._initial_rows)):
            violations.append(Violation("allowInsert", "does not allow new rows"))
        if not spec.allow_delete and len(retained_rows) < len(self._initial_rows):
            violations.append(Violation("allowDelete", "does not allow removing rows"))
        # If new rows are marked or forbidden, each unmarked row must be an initial row.
        if (
            spec.readonly_columns
            and (marker or not spec.allow_insert)
            and any(r.is_new for r in retained_rows)
        ):
            columns = ", ".join(spec.readonly_columns)
            violations.append(Violation("readonlyColumns", f"does not allow changing {columns}"))
        return tuple(violations)


def copy_deleted_row(row: Scope) -> None:
    """Copy the declared non-file fields of a deleted `row`, without resolving or validating."""
    for name, field in row.form.fields.items():
        state = row.states[name] = FieldState(field, "resolved", "input")
        value = row.submitted_values.get(name)
        if is_nullish(value):
            continue
        if field.subform:
            state.rows = create_row_scopes(row, state, field.subform, value, value) or None
            for nested_row in state.rows or []:
                copy_deleted_row(nested_row)
                state.secrets = state.secrets.union(
                    *(s.secrets for s in nested_row.states.values())
                )
        elif field.type != "file":
            state.value = value
            state.options = [] if field.type == "enum" else None
            if field.type == "password" and value:
                state.secrets = frozenset([value if isinstance(value, str) else to_json(value)])
    # A computed cell may contain a copy of the row's password.
    secrets = frozenset[str]().union(*(state.secrets for state in row.states.values()))
    for state in row.states.values():
        state.secrets = secrets
