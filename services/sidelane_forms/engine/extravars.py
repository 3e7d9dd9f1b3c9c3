"""Builds the extravars from resolved fields, with secrets in plaintext or masked."""

import re
from functools import lru_cache
from itertools import pairwise

from sidelane_forms.definitions.form import split_model_path
from sidelane_forms.engine.state import FieldState, Scope
from sidelane_forms.expressions.placeholders import PARENT, USER, select_column
from sidelane_forms.js_values import UNDEFINED, JsonObject, JsonValue, deep_merge, is_number

ModelPath = tuple[str | int, ...]

OUTPUT_KEY = "__output__"


def build_extravars(scope: Scope, *, masked: bool, model_prefix: str = "") -> JsonObject:
    """Build the extravars of `scope`. `model_prefix` is a wizard step's `defaultModel`."""
    root = _CopyOnWriteTree()
    for name, state in scope.states.items():
        field = state.field
        if state.status == "hidden" or not field.is_output or name in (USER, PARENT):
            continue
        if field.step:
            for step in state.rows or []:
                step_extravars = build_extravars(
                    step, masked=masked, model_prefix=field.step.default_model
                )
                root = _CopyOnWriteTree(deep_merge(root.value, step_extravars))
            continue
        value = build_field_output(state, masked=masked)
        for keys in [_parse_model_path(model_prefix, path) for path in field.spec.model] or [
            (*_parse_model_path(model_prefix), name)
        ]:
            root.set_value(keys, value)
    return root.value | scope.extra_cells


def build_field_output(state: FieldState, *, masked: bool) -> JsonValue:
    field, value = state.field, state.value
    if state.rows is not None:
        rows = [build_extravars(row, masked=masked) for row in state.rows]
        return rows if field.has_rows else rows[0]
    if field.type == "datetime" and isinstance(value, dict) and is_number(value.get("month")):
        value = value | {"month": value["month"] + 1}
    if state.options is not None:
        value = select_column(value, "*" if field.spec.output_object else field.spec.value_column)
    return state.mask_value(value) if masked else value


def build_field_value(state: FieldState, *, masked: bool) -> JsonValue:
    """Return the value of `state` for a browser: a row has its field values and its output."""
    if state.rows is None:
        return state.mask_value(state.value) if masked else state.value
    rows = [_build_row_value(row, masked) for row in state.rows]
    return rows if state.field.has_rows else rows[0]


def _build_row_value(row: Scope, masked: bool) -> JsonObject:
    values = {name: build_field_value(state, masked=masked) for name, state in row.states.items()}
    defined_values = {name: value for name, value in values.items() if value is not UNDEFINED}
    return (
        defined_values
        | row.extra_cells
        | ({} if row.form.inline else {OUTPUT_KEY: build_extravars(row, masked=masked)})
    )


@lru_cache(maxsize=8192)
def _parse_model_path(model_prefix: str, path: str = "") -> ModelPath:
    keys: list[str | int] = []
    for segment in split_model_path(model_prefix, path):
        indexed = re.fullmatch(r"(.+)\[([0-9]{1,4})\]", segment)
        keys += [indexed[1], int(indexed[2])] if indexed else [segment]
    return tuple(keys)


class _CopyOnWriteTree:
    """Copies a field's value before modifying it, because other fields share that value."""

    def __init__(self, value: JsonObject | None = None) -> None:
        self.value: JsonObject = value or {}
        self._copied_nodes: dict[int, JsonValue] = {}

    def set_value(self, keys: ModelPath, value: JsonValue) -> None:
        node: JsonValue = self.value
        for key, next_key in pairwise(keys):
            container_type = list if isinstance(next_key, int) else dict
            child = _get_child(node, key)
            if id(child) not in self._copied_nodes or not isinstance(child, container_type):
                child = (
                    container_type(child) if isinstance(child, container_type) else container_type()
                )
                self._copied_nodes[id(child)] = child
                _set_child(node, key, child)
            node = child
        if keys and value is not UNDEFINED:
            existing_value = _get_child(node, keys[-1])
            should_merge = isinstance(existing_value, dict) and isinstance(value, dict)
            _set_child(node, keys[-1], existing_value | value if should_merge else value)


def _get_child(node: JsonValue, key: str | int) -> JsonValue:
    if isinstance(key, int):
        return node[key] if key < len(node) else None
    return node.get(key)


def _set_child(node: JsonValue, key: str | int, value: JsonValue) -> None:
    if isinstance(key, int):
        node.extend([None] * (key + 1 - len(node)))
    node[key] = value
