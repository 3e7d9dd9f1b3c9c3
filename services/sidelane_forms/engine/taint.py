"""Taint tracking: propagates secrets and user input from field to field."""

from collections.abc import Iterable

from sidelane_core import masking
from sidelane_forms.engine.state import FieldState, Scope, Violation
from sidelane_forms.expressions.compiler import Expression, Placeholder
from sidelane_forms.expressions.placeholders import PARENT, get_at_path
from sidelane_forms.expressions.secret_flow import SecretFlowGuard
from sidelane_forms.js_values import MASK, JsonValue, is_empty, iter_strings, to_text


def inherit_taint(scope: Scope, state: FieldState) -> None:
    """Copy the taint of a field's inputs to `state`, before its value is computed."""
    field = state.field
    for origin in scope.get_input_states(field):
        state.secrets |= origin.secrets
        state.invalid_dependencies |= origin.invalid_dependencies
        state.has_free_text |= origin.has_free_text
    # A constant such as `token_credential` may contain a credential's name, which is no secret.
    for read in () if field.spec.as_credential and not field.has_lookup else field.value_references:
        _add_author_secrets(scope, state, scope.iter_constant_secrets(read))
    _add_author_secrets(
        scope, state, (login for login in field.auth_secrets if isinstance(login, str))
    )


def is_masked_default(state: FieldState, submitted_value: JsonValue) -> bool:
    """Return True if `submitted_value` is the masked default, which a caller may send back."""
    is_plain = state.field.type != "password" and not state.field.subform
    return (
        is_plain
        and bool(state.secrets)
        and state.default != submitted_value == state.mask_value(state.default)
    )


def propagate_taint(scope: Scope, state: FieldState) -> None:
    """Update the taint of `state` after its value is set."""
    field, is_user_supplied = state.field, state.source == "input"
    state.has_user_number = (
        field.type == "number" if is_user_supplied else _derives_from_user_number(scope, state)
    )
    candidates = [get_at_path(state.value, path) for path in field.token_paths if field.computed]
    if field.type == "password" and state.value == MASK:
        state.value_errors += (Violation("type", "is still the mask; send the password itself"),)
    elif field.type == "password":
        candidates = [] if is_empty(state.value) else [to_text(state.value)]
    elif state.rows and not is_user_supplied:
        _add_author_secrets(scope, state, state.secrets)
    elif is_user_supplied and _contains_mask(state):
        state.value_errors += (Violation("type", "still contains the mask of a secret"),)
    # A value that contains a known secret, such as `Bearer x`, is already covered by that secret.
    new_secrets = {text for text in candidates if text and isinstance(text, str)} - state.secrets
    if not (state.has_free_text or state.secrets):
        _add_author_secrets(scope, state, new_secrets)
    state.secrets |= new_secrets


def _contains_mask(state: FieldState) -> bool:
    field = state.field
    if field.subform or state.options is not None or not (state.secrets or field.computed):
        return False
    return any(MASK in text or masking.MASK in text for text in iter_strings(state.value))


def _add_author_secrets(scope: Scope, state: FieldState, secrets: Iterable[str]) -> None:
    for secret in secrets:
        scope.context.secret_origins.setdefault(secret, None)
        state.secrets |= {secret}


def _derives_from_user_number(scope: Scope, state: FieldState) -> bool:
    """Return False if the number only selected among values from the form or a lookup."""
    field = state.field
    inputs = [] if field.has_lookup or state.options is not None else scope.get_input_states(field)
    if not any(origin.has_user_number for origin in inputs):
        return False
    trusted_texts = [
        field.spec.expression,
        *(to_text(i.value) for i in inputs if not i.has_user_number),
    ]
    trusted_texts += [
        to_text(scope.read_raw(read)) for read in field.value_references if scope.is_constant(read)
    ]
    return not any(to_text(state.value) in text for text in trusted_texts)


def create_secret_guard(
    scope: Scope, state: FieldState, expression: Expression, values: list[JsonValue]
) -> SecretFlowGuard:
    guard = SecretFlowGuard(set(state.secrets), scope.context.secret_origins)
    if not expression.has_lookup and "fn.fnJq" not in expression.source:
        return guard
    user_input_indexes = {
        index
        for index, placeholder in enumerate(expression.placeholders)
        if _is_user_supplied(scope, placeholder)
    }

    def render_segment(segment: str | int) -> str:
        if isinstance(segment, str):
            return segment
        if segment in user_input_indexes:
            return "\n"
        value = values[segment]
        return "\n".join(iter_strings(value)) if isinstance(value, list | dict) else to_text(value)

    if any(expression.placeholders[index].may_be_host for index in user_input_indexes):
        guard.outline = lambda: "".join(map(render_segment, expression.outline)) + "\n"
    guard.unescaped_inputs = list(
        iter_strings(
            [
                values[index]
                for index in user_input_indexes
                if expression.placeholders[index].is_unescaped
            ]
        )
    )
    return guard


def _is_user_supplied(scope: Scope, placeholder: Placeholder) -> bool:
    origin, _ = scope.find_field(placeholder.reference.root, placeholder.reference.path)
    if origin is None:
        return placeholder.reference.root == PARENT
    return origin.has_free_text or origin.has_user_number


def find_result_secrets(
    scope: Scope,
    state: FieldState,
    expression: Expression,
    arguments: list[JsonValue],
    result: JsonValue,
) -> frozenset[str]:
    """Return the secrets that `result`, the value of `expression`, may contain."""
    if expression.helper.startswith("fn.fnRest") and state.mask_value(result) == result:
        # The author's secrets were sent to the server, and the response does not contain them.
        return state.secrets.difference(scope.context.secret_origins)
    # Text derived from a password, for example in upper case, is a secret too.
    is_derived_secret = (
        isinstance(result, str)
        and not expression.has_lookup
        and result not in expression.source
        and any(isinstance(argument, str) and argument in state.secrets for argument in arguments)
        and state.mask_value(result) == result
    )
    return state.secrets | {result} if is_derived_secret else state.secrets
