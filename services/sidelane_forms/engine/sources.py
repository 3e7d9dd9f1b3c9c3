"""Computes a field's default and runs its expression or query."""

from sidelane_forms.definitions.form import FormField
from sidelane_forms.engine import taint
from sidelane_forms.engine.state import FieldState, Scope
from sidelane_forms.errors import MissingValueError
from sidelane_forms.expressions import escaping
from sidelane_forms.expressions.compiler import Expression, Placeholder
from sidelane_forms.expressions.placeholders import Reference, find_references, parse_template
from sidelane_forms.js_values import UNDEFINED, JsonValue, is_nullish, to_text


def _read_reference(scope: Scope, field: FormField, reference: Reference) -> JsonValue:
    value = scope.read_value(reference)
    if value is UNDEFINED and not field.spec.ignore_incomplete:
        raise MissingValueError(reference.text)
    return value


async def evaluate_expression(scope: Scope, state: FieldState, expression: Expression) -> JsonValue:
    values = [scope.read_value(placeholder.reference) for placeholder in expression.placeholders]
    unset_indexes = [index for index, value in enumerate(values) if value is UNDEFINED]
    if state.field.spec.ignore_incomplete:
        unset_indexes = []
    arguments = [
        placeholder.build_argument(
            value, trusted=placeholder.escape is None or _is_trusted_placeholder(scope, placeholder)
        )
        for placeholder, value in zip(expression.placeholders, values, strict=True)
    ]
    guard = taint.create_secret_guard(scope, state, expression, values)
    try:
        result = await scope.context.evaluator.evaluate(expression, arguments, guard, unset_indexes)
    finally:
        state.secrets = frozenset(guard.secrets)
    if state.secrets:
        state.secrets = taint.find_result_secrets(scope, state, expression, arguments, result)
    return result


def _is_trusted_placeholder(scope: Scope, placeholder: Placeholder) -> bool:
    """Trust constants, which may contain syntax, and computed URL parts such as `?name=a`."""
    origin, _ = scope.find_field(placeholder.reference.root, placeholder.reference.path)
    if origin is None:
        return scope.is_constant(placeholder.reference)
    return placeholder.in_url and origin.field.computed and not origin.has_free_text


async def compute_default(scope: Scope, state: FieldState) -> JsonValue:
    field = state.field
    default = field.spec.default
    if field.default_script:
        return await evaluate_expression(scope, state, field.default_script)
    if not find_references(default):
        return default
    values = [
        part if isinstance(part, str) else _read_reference(scope, field, part)
        for part in parse_template(default)
    ]
    if len(values) == 1 and field.type not in ("text", "textarea", "password"):
        return values[0]
    return "".join("" if value is UNDEFINED else to_text(value) for value in values)


async def evaluate_source(scope: Scope, state: FieldState) -> JsonValue:
    """Return the options of a choice, the initial rows of a list, or a computed value."""
    field, evaluator = state.field, scope.context.evaluator
    spec = field.spec
    if field.expression:
        result = await evaluate_expression(scope, state, field.expression)
    elif spec.query:
        values = {
            read.text: _read_reference(scope, field, read) for read in find_references(spec.query)
        }
        result = await evaluator.run_query(spec.db_config, spec.query, values)
    else:
        return spec.values if spec.type in ("enum", "radio") else spec.value
    if spec.jq and not is_nullish(result):
        return await evaluator.run_jq(result, _render_jq_filter(scope, field))
    return result


def _render_jq_filter(scope: Scope, field: FormField) -> str:
    text = ""
    for part in parse_template(field.spec.jq):
        if isinstance(part, str):
            text += part
        else:
            value = to_text(_read_reference(scope, field, part))
            text += value if scope.is_constant(part) else escaping.get_jq_escaper(text)(value)
    return text
