"""The validation rules and their messages."""

from collections.abc import Iterator

from sidelane_forms.definitions.schema import Bound, FieldRule
from sidelane_forms.engine.inputs import to_number
from sidelane_forms.engine.state import FieldState, Scope, Violation
from sidelane_forms.expressions.placeholders import parse_reference, render_template, select_column
from sidelane_forms.js_values import (
    AUTO,
    SENTINELS,
    JsonValue,
    is_empty,
    is_nullish,
    is_strictly_equal,
    is_truthy,
    to_text,
)


def needs_input(state: FieldState) -> bool:
    field, value = state.field, state.value
    if value == AUTO and state.options is not None:
        return True
    if not field.spec.required or field.computed:
        return False
    if field.type == "checkbox":
        return value is False
    if isinstance(value, list) or state.options is not None:
        return is_empty(value) or value in SENTINELS
    return is_nullish(value) or value == "" or value in SENTINELS


def render_label(scope: Scope, state: FieldState) -> str:
    text = state.field.label
    return render_template(text, scope.read_masked) if "$(" in text else text


def get_validated_value(state: FieldState) -> JsonValue:
    """Return the value of `state` to validate: for a selected record, its value column."""
    if state.field.type == "enum":
        return select_column(state.value, state.field.spec.value_column)
    return state.value


def get_regex_subject(state: FieldState) -> str | None:
    value = get_validated_value(state)
    if is_empty(value):
        return None
    if state.field.type == "file" and isinstance(value, dict):
        return to_text(value.get("originalname"))
    return ",".join(map(to_text, value)) if isinstance(value, list) else to_text(value)


def find_violations(
    scope: Scope, state: FieldState, *, alone: bool = False
) -> tuple[Violation, ...]:
    """Return the violations of `state`. With `alone`, skip rules that read another field."""
    errors = list(_validate_required(state))
    errors += state.value_errors
    value = get_validated_value(state)
    if state.field.bounds and not is_empty(value):
        errors += _validate_bounds(scope, state, value, alone)
    if not errors and state.matches_regex and (alone or not state.field.rule_references):
        return ()
    name, spec = render_label(scope, state), state.field.spec
    errors = [
        Violation(violation_type, _format_message(state, name, violation_type, text))
        for violation_type, text in errors
    ]
    if spec.regex and not state.matches_regex:
        errors.append(
            Violation("regex", render_template(spec.regex.description, scope.read_masked))
        )
    if not alone and not is_empty(value):
        errors += _validate_cross_field_rules(scope, state, value)
    return tuple(errors)


def _format_message(state: FieldState, name: str, violation_type: str, text: str) -> str:
    custom = state.field.spec.yaml_error
    if violation_type == "validYaml" and custom and custom.description:
        return custom.description
    return text if violation_type.endswith("Size") else f"{name} {text}"


def _validate_required(state: FieldState) -> Iterator[Violation]:
    field, value = state.field, state.value
    if not field.spec.required:
        return
    if field.type == "checkbox":
        if value is not True:
            yield Violation("checkboxRequired", "is required")
        return
    if field.type in ("expression", "html", "yaml"):
        is_absent = is_nullish(value) or value in SENTINELS
    else:
        is_absent = is_empty(value.strip() if isinstance(value, str) else value) or needs_input(
            state
        )
    if is_absent:
        yield Violation("required", "is required")


def _validate_bounds(
    scope: Scope, state: FieldState, value: JsonValue, alone: bool
) -> Iterator[Violation]:
    def resolve_bound(bound: Bound) -> float | None:
        if isinstance(bound, str) and "$(" in bound:
            # Read the unmasked value: a masked one is not a number, so no limit would apply.
            return None if alone else to_number(render_template(bound, scope.read_value))
        return None if bound is None else to_number(bound)

    spec = state.field.spec
    if state.field.type == "file":
        size = to_number(value.get("size") if isinstance(value, dict) else None) or 0
        if (minimum := resolve_bound(spec.min_size)) is not None and size < minimum:
            yield Violation(
                "minSize",
                f"Size ({_format_size(size)}) cannot be lower than {_format_size(minimum)}",
            )
        if (maximum := resolve_bound(spec.max_size)) is not None and size > maximum:
            yield Violation(
                "maxSize",
                f"Size ({_format_size(size)}) cannot be higher than {_format_size(maximum)}",
            )
        return
    number = to_number(value)
    if (minimum := resolve_bound(spec.min_value)) is not None and (
        number is None or number < minimum
    ):
        yield Violation("minValue", f"must be at least {to_text(minimum)}")
    if (maximum := resolve_bound(spec.max_value)) is not None and (
        number is None or number > maximum
    ):
        yield Violation("maxValue", f"must be at most {to_text(maximum)}")
    if (minimum := resolve_bound(spec.min_length)) is not None and _get_js_length(value) < minimum:
        yield Violation("minLength", f"must be at least {to_text(minimum)} characters long")
    if (maximum := resolve_bound(spec.max_length)) is not None and _get_js_length(value) > maximum:
        yield Violation("maxLength", f"must be at most {to_text(maximum)} characters long")


def _get_js_length(value: JsonValue) -> int:
    """Return the length of `value` as in JavaScript, where an emoji is two code units."""
    if isinstance(value, list | dict):
        return len(value)
    return len(to_text(value).encode("utf-16-le", "surrogatepass")) // 2


def _format_size(size: float) -> str:
    units = ["B", "kB", "MB", "GB", "TB"]
    while size >= 1024 and len(units) > 1:
        size /= 1024
        units.pop(0)
    return f"{to_text(round(size, 2))} {units[0]}"


def _validate_cross_field_rules(
    scope: Scope, state: FieldState, value: JsonValue
) -> Iterator[Violation]:
    def read_rule_field(rule: FieldRule) -> JsonValue:
        return scope.read_raw(parse_reference(rule.field))

    def has_membership(rule: FieldRule, expected: bool) -> bool:
        if rule.when and (rule.when == "add") != scope.is_new:
            return True
        items = read_rule_field(rule)
        if not isinstance(items, list):
            return False
        selected_items = value if state.field.multiple and isinstance(value, list) else [value]
        return all(
            expected == any(is_strictly_equal(selected_item, item) for item in items)
            for selected_item in selected_items
        )

    spec = state.field.spec
    outcomes = [
        ("validIf", spec.valid_if, spec.valid_if and is_truthy(read_rule_field(spec.valid_if))),
        (
            "validIfNot",
            spec.valid_if_not,
            spec.valid_if_not and not is_truthy(read_rule_field(spec.valid_if_not)),
        ),
        ("notIn", spec.not_in, spec.not_in and has_membership(spec.not_in, False)),
        ("in", spec.is_in, spec.is_in and has_membership(spec.is_in, True)),
    ]
    for violation_type, rule, is_valid in outcomes:
        if rule and not is_valid:
            yield Violation(violation_type, render_template(rule.description, scope.read_masked))
    if spec.same_as and to_text(state.value) != to_text(
        scope.read_raw(parse_reference(spec.same_as))
    ):
        other_state, _ = scope.find_field(spec.same_as)
        name = render_label(scope, other_state) if other_state else spec.same_as
        yield Violation("sameAs", f"Must match the field '{name}'")
