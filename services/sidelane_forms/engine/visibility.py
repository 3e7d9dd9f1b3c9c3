"""Evaluates a field's `dependencies` to decide whether it is visible."""

from sidelane_forms.definitions.form import FormField
from sidelane_forms.definitions.schema import Dependency
from sidelane_forms.engine.state import Scope
from sidelane_forms.engine.validators import find_violations
from sidelane_forms.expressions.placeholders import Reference, get_at_path
from sidelane_forms.js_values import UNDEFINED, is_strictly_equal


def is_visible(scope: Scope, field: FormField) -> bool:
    spec = field.spec
    if not spec.dependencies:
        return True
    outcomes = [
        _is_dependency_met(scope, dependency, target) != dependency.name.startswith("!")
        for dependency, target in zip(spec.dependencies, field.conditions, strict=True)
    ]
    combined = all(outcomes) if spec.dependency_fn.endswith("and") else any(outcomes)
    return combined != spec.dependency_fn.startswith("n")


def _is_dependency_met(scope: Scope, dependency: Dependency, target: Reference) -> bool:
    state, path = scope.find_field(target.root, target.path)
    if dependency.is_valid is not None:
        if state is None or state.status == "hidden":
            return False
        is_valid = state.is_ready and not find_violations(scope, state)
        return is_valid == dependency.is_valid
    if state is None:
        value = scope.read_raw(target)
    else:
        value, column = state.value, state.field.spec.value_column
        if (path or column) and isinstance(value, list) and not target.is_deep:
            value = value[0] if value else UNDEFINED
        if path or (column and isinstance(value, dict)):
            value = get_at_path(value, path or (column,))
    return any(is_strictly_equal(value, allowed) for allowed in dependency.values or [])
