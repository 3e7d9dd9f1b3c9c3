"""Resolves a form's fields in dependency order. Independent fields run concurrently."""

import asyncio
from collections.abc import Collection

from sidelane_forms.definitions.form import Form, FormField
from sidelane_forms.engine import extravars, taint, validators
from sidelane_forms.engine.inputs import parse_input
from sidelane_forms.engine.option_matching import OptionMatcher
from sidelane_forms.engine.rows import copy_deleted_row, create_row_scopes
from sidelane_forms.engine.sources import compute_default, evaluate_expression, evaluate_source
from sidelane_forms.engine.state import FieldState, Scope, Violation
from sidelane_forms.engine.validation_summary import summarize_validation
from sidelane_forms.engine.visibility import is_visible
from sidelane_forms.errors import EvaluationError, MissingValueError
from sidelane_forms.expressions.placeholders import Reference
from sidelane_forms.js_values import (
    ALL,
    AUTO,
    UNDEFINED,
    JsonValue,
    is_empty,
    is_nullish,
    is_truthy,
    to_list,
)


async def resolve_scope(scope: Scope, field_names: Collection[str] | None = None) -> None:
    if scope.is_deleted:
        return copy_deleted_row(scope)
    fields = scope.form.fields
    scope.states = {
        name: FieldState(fields[name])
        for name in fields
        if field_names is None or name in field_names
    }
    for cycle in scope.form.cycles:
        _preload_cycle_inputs(scope, cycle)
    tasks: dict[str, asyncio.Task[None]] = {}

    async def resolve_after_dependencies(state: FieldState) -> None:
        for name in state.field.prerequisites:
            if name in tasks:
                await tasks[name]
        await _resolve_field(scope, state)

    async with asyncio.TaskGroup() as group:
        for field in scope.form.order:
            if state := scope.states.get(field.name):
                tasks[field.name] = group.create_task(resolve_after_dependencies(state))
    for state in scope.states.values():
        if state.status in ("resolved", "error") and state.field.rule_references:
            state.violations = validators.find_violations(scope, state)
    return None


def _preload_cycle_inputs(scope: Scope, cycle: list[str]) -> None:
    """Preload the user input of the fields in `cycle`, which its first field reads early."""
    for name in cycle:
        state = scope.states.get(name)
        if (
            state
            and state.field.type in ("text", "number", "checkbox")
            and name in scope.submitted_values
        ):
            state.value, _ = parse_input(state.field.spec, scope.submitted_values[name])
            state.invalid_dependencies = frozenset([name])


async def _resolve_field(scope: Scope, state: FieldState) -> None:
    field = state.field
    state.value, state.invalid_dependencies = UNDEFINED, frozenset()
    if _is_waiting(scope, state, field.visibility_references, ()):
        return
    if not is_visible(scope, field) or (field.step and not await _is_step_active(scope, state)):
        state.status, state.source = "hidden", "hidden"
        return
    if _is_waiting(scope, state, field.value_references, () if field.step else field.value_inputs):
        return
    taint.inherit_taint(scope, state)
    # A value that fails validation is never sent to a server or a database.
    if field.has_lookup and state.invalid_dependencies:
        state.waiting_for = tuple(sorted(state.invalid_dependencies))
        return
    source = await _select_value(scope, state)
    await _convert_value(scope, state, source)
    taint.propagate_taint(scope, state)
    await _validate_field(scope, state)
    state.status = "error" if state.error else "resolved"


def _is_waiting(
    scope: Scope, state: FieldState, reads: list[Reference], names: Collection[str]
) -> bool:
    field = state.field
    if field.spec.ignore_incomplete:
        return False
    waiting = [
        name for name in names if name in field.prerequisites and not scope.states[name].is_ready
    ]
    for read in reads:
        dependency, _ = scope.find_field(read.root, read.path)
        if dependency is None or dependency.is_ready:
            continue
        if dependency is not scope.states.get(read.root):
            waiting.append(read.text)
        elif read.root in field.prerequisites:
            waiting.append(read.root)
    state.waiting_for = tuple(dict.fromkeys(waiting))
    return bool(waiting)


async def _is_step_active(scope: Scope, state: FieldState) -> bool:
    field = state.field
    if field.step and field.step.optional and is_nullish(scope.submitted_values.get(field.name)):
        return False
    try:
        return field.when is None or is_truthy(await evaluate_expression(scope, state, field.when))
    except EvaluationError:
        return False


def _record_failure(scope: Scope, state: FieldState, error: EvaluationError) -> None:
    inputs = scope.get_input_states(state.field)
    state.has_failed |= not isinstance(error, MissingValueError) or any(
        input_state.has_failed for input_state in inputs
    )
    shows_detail = error.detail and not state.secrets
    state.error = f"{error.message}: {error.detail}" if shows_detail else error.message


def _is_lookup_failure(scope: Scope, field: FormField, error: EvaluationError) -> bool:
    """False if an input has no value: a form may use that to skip the lookup."""
    if not field.has_lookup or isinstance(error, MissingValueError):
        return False
    return not field.spec.ignore_incomplete or all(
        scope.read_value(read) is not UNDEFINED for read in field.value_references
    )


async def _select_value(scope: Scope, state: FieldState) -> JsonValue:
    """Set `state.value` from the input, default or source, and return the source's result."""
    field = state.field
    submitted_value = (
        scope.submitted_values.get(field.name, UNDEFINED) if field.accepts_input else UNDEFINED
    )
    is_submitted = submitted_value is not UNDEFINED
    source: JsonValue = UNDEFINED
    try:
        state.default = await compute_default(scope, state)
    except EvaluationError as error:
        if not is_submitted:
            _record_failure(scope, state, error)
    is_submitted = is_submitted and not taint.is_masked_default(state, submitted_value)
    try:
        if not (field.computed and is_submitted):
            source = await evaluate_source(scope, state)
    except EvaluationError as error:
        _record_failure(scope, state, error)
        state.source_failed = True
        state.lookup_failed = _is_lookup_failure(scope, field, error)

    is_choice = field.type in ("enum", "radio")
    if is_submitted:
        state.value, state.source = submitted_value, "input"
        state.has_free_text |= field.type not in ("enum", "radio", "number", "checkbox")
    elif is_choice or is_nullish(source) or (field.has_rows and not is_empty(state.default)):
        state.value = state.default
        state.is_null = field.computed and source is None and state.default is UNDEFINED
    else:
        state.value, state.source = source, "computed"
    return source


async def _convert_value(scope: Scope, state: FieldState, source: JsonValue) -> None:
    field = state.field
    if field.type in ("enum", "radio"):
        _resolve_choice(scope, state, [] if source == "" else to_list(source))
    elif field.subform:
        initial_rows = source if is_empty(state.default) else state.default
        await _resolve_rows(scope, state, field.subform, initial_rows)
    elif field.type == "file":
        await _resolve_upload(scope, state)
    elif state.source != "computed" or not field.computed:
        state.value, violation = parse_input(field.spec, state.value)
        state.value_errors += (violation,) if violation else ()


def _resolve_choice(scope: Scope, state: FieldState, options: list[JsonValue]) -> None:
    state.options = options
    matcher = OptionMatcher(state.field, options, scope.context.indexes.setdefault(id(options), {}))
    is_submitted = state.source == "input"
    if not is_submitted:
        state.value = matcher.unwrap_default(state.value)
    selects_all = state.value == ALL
    state.value, violation = matcher.match_value(state.value)
    if is_submitted:
        state.invalid_choices = matcher.invalid_choices
        if state.source_failed and (violation or selects_all):
            violation = Violation("notInOptions", "cannot be checked without its options")
        state.value_errors += (violation,) if violation else ()
    elif violation and isinstance(state.value, list) and not state.field.multiple:
        state.value_errors += (
            Violation("type", "takes one option, but its default lists several"),
        )


async def _resolve_upload(scope: Scope, state: FieldState) -> None:
    if is_empty(state.value):
        return
    # A caller-supplied record could name any path on the server.
    record = await scope.context.uploads(state.value) if scope.context.uploads else None
    if record is None:
        state.value_errors += (Violation("upload", "must be an uploaded file"),)
    else:
        state.value = record | {"fieldname": state.field.name}


async def _resolve_rows(
    scope: Scope, state: FieldState, subform: Form, initial_rows: JsonValue
) -> None:
    field = state.field
    value, violation = parse_input(field.spec, state.value)
    # Only the rows are reported from now on: the input may contain a password at any path.
    state.value = UNDEFINED
    if violation:
        state.value_errors += (violation,)
        return
    if is_nullish(value) or value == "":
        if not field.has_rows and not field.step:
            return
        value = [] if field.has_rows else {}
    rows = create_row_scopes(scope, state, subform, value, initial_rows)
    async with asyncio.TaskGroup() as group:
        for row in rows:
            group.create_task(resolve_scope(row))
    if rows or field.has_rows:
        state.rows = rows
        state.value = extravars.build_field_value(state, masked=False)
        state.row_outputs = extravars.build_field_output(state, masked=False)
    state.secrets = state.secrets.union(*(s.secrets for row in rows for s in row.states.values()))
    if not all(summarize_validation(row).is_complete for row in rows):
        state.invalid_dependencies |= {field.name}


async def _validate_field(scope: Scope, state: FieldState) -> None:
    field = state.field
    if field.spec.regex and (subject := validators.get_regex_subject(state)) is not None:
        await _check_regex(scope, state, field.spec.regex.expression, subject)
    if state.has_failed and field.restricts_job and field.computed and is_empty(state.value):
        state.value_errors += (Violation("error", "failed, and the job must not run without it"),)
    elif state.lookup_failed and not _has_fallback(state):
        state.value_errors += (Violation("lookup", "could not be loaded"),)
    state.needs_input = validators.needs_input(state)
    state.violations = validators.find_violations(scope, state, alone=True)
    if state.violations and state.source == "input":
        state.invalid_dependencies |= {field.name}


def _has_fallback(state: FieldState) -> bool:
    """Return True if `state` is valid without its lookup: a default, or an empty selection.

    The default of a choice or a list is no fallback: it only preselects or seeds the input.
    """
    if state.options is not None:
        return state.source == "input" and not state.value_errors and state.value != AUTO
    return not state.field.has_rows and state.default is not UNDEFINED


async def _check_regex(scope: Scope, state: FieldState, pattern: str, subject: str) -> None:
    field = state.field
    try:
        matched = await scope.context.evaluator.test_regex(pattern, subject)
    except EvaluationError as error:
        _add_warning(scope, f"The regex of '{field.name}' could not be checked: {error.message}.")
        matched = False
    if matched is None:
        description = "cannot be validated: its regex is not a valid JavaScript regular expression"
        state.value_errors += (Violation("regex", description),)
    else:
        state.matches_regex = matched


def _add_warning(scope: Scope, text: str) -> None:
    scope.context.warnings[text] = None
