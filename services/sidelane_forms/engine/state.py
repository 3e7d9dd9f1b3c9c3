"""The state of each field while a form is resolved, and how fields reference each other."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sidelane_core.masking import Masker
from sidelane_core.masking.encodings import MIN_SECRET_LENGTH
from sidelane_forms.definitions.form import Form, FormField, KeyPath
from sidelane_forms.expressions.evaluator import Evaluator
from sidelane_forms.expressions.placeholders import (
    PARENT,
    USER,
    Reference,
    get_at_path,
    select_column,
)
from sidelane_forms.expressions.secret_flow import SecretOrigins
from sidelane_forms.js_values import (
    MASK,
    SENTINELS,
    UNDEFINED,
    JsonObject,
    JsonValue,
    is_empty,
    map_strings,
    to_json,
)
from sidelane_forms.redaction import iter_masked_strings

# Returns the record of one of this user's uploads, or None.
UploadFinder = Callable[[JsonValue], Awaitable[JsonObject | None]]

# An index of a list of options: column -> cell text -> matching options.
OptionIndexes = dict[str | None, dict[str, list[JsonValue]]]

_TYPES_WITHOUT_COLUMNS = ("expression", "html", "yaml", "file", "datetime")


class Violation(NamedTuple):
    type: str
    description: str


@dataclass(slots=True)
class ResolutionContext:
    """The state that all scopes of one request share."""

    evaluator: Evaluator
    # The top-level form. Its constants apply to every row and step.
    root: Form
    user: JsonObject
    uploads: UploadFinder | None
    warnings: dict[str, None] = field(default_factory=dict)
    row_count: int = 0
    secret_origins: SecretOrigins = field(default_factory=dict)
    # Keyed by id() of the options, which a list's rows share if one lookup returned them.
    indexes: dict[int, OptionIndexes] = field(default_factory=dict)


@dataclass(slots=True, repr=False)
class FieldState:
    field: FormField
    status: Literal["resolved", "waiting", "hidden", "error"] = "waiting"
    source: Literal["input", "default", "computed", "hidden"] = "default"
    value: JsonValue = UNDEFINED
    default: JsonValue = UNDEFINED
    options: list[JsonValue] | None = None
    rows: list[Scope] | None = None
    # The rows as extravars, which is the value that other fields read from a list.
    row_outputs: JsonValue = UNDEFINED
    # The expression returned null and there is no default: no output, and other fields read null.
    is_null: bool = False
    error: str = ""
    # This field or one that it reads failed, for a reason other than an input without a value.
    has_failed: bool = False
    # This field's expression or query failed.
    source_failed: bool = False
    # The failed source calls a lookup, and was not skipped for an input without a value.
    lookup_failed: bool = False
    # The items of a choice's value that match no option, or several.
    invalid_choices: tuple[JsonValue, ...] = ()
    waiting_for: tuple[str, ...] = ()
    needs_input: bool = False
    # Violations that are independent of the validation rules, and whether the regex matches.
    value_errors: tuple[Violation, ...] = ()
    matches_regex: bool = True
    violations: tuple[Violation, ...] = ()
    # Secrets that the value may contain, and invalid inputs that it was computed from.
    secrets: frozenset[str] = frozenset()
    invalid_dependencies: frozenset[str] = frozenset()
    # The value is user-supplied text, or is computed from such text.
    has_free_text: bool = False
    # A user-supplied number, or a value computed from one. It has no syntax, but may be an address.
    has_user_number: bool = False

    @property
    def is_ready(self) -> bool:
        return self.status != "waiting" and not self.needs_input

    def mask_value(self, value: JsonValue) -> JsonValue:
        if self.field.type == "password":
            return value if is_empty(value) else MASK
        if not self.secrets or is_empty(value) or isinstance(value, bool):
            return value
        return Masker(self.secrets).mask_json(map_strings(value, self._mask_literal_secrets))

    def _mask_literal_secrets(self, text: str) -> str:
        """Mask short secrets too, which `Masker` skips: `text` is known to derive from one."""
        if text in self.secrets:
            return MASK
        for secret in self.secrets:
            if len(secret) < MIN_SECRET_LENGTH:
                text = text.replace(secret, MASK).replace(to_json(secret)[1:-1], MASK)
        return text


@dataclass(slots=True, repr=False)
class Scope:
    """One form, row or wizard step."""

    form: Form
    context: ResolutionContext
    submitted_values: JsonObject
    parent: Scope | None = None
    states: dict[str, FieldState] = field(default_factory=dict)
    # For a row: its markers, and a table's columns that the form does not show.
    extra_cells: JsonObject = field(default_factory=dict)
    is_new: bool = True
    is_deleted: bool = False

    def find_field(self, root: str, path: KeyPath = ()) -> tuple[FieldState | None, KeyPath]:
        """Return the state of the field that `root` and `path` name, and the remaining path."""
        state = self.states.get(root)
        if state is not None:
            if path and state.rows and not state.field.has_rows and path[0] in state.rows[0].states:
                return state.rows[0].find_field(path[0], path[1:])
            return state, path
        if self.parent and root == PARENT and path:
            return self.parent.find_field(path[0], path[1:])
        if self.parent and self.form.inline and root != PARENT:
            return self.parent.find_field(root, path)
        return None, path

    def is_constant(self, reference: Reference) -> bool:
        return (
            reference.root in self.context.root.constants
            and self.find_field(reference.root)[0] is None
        )

    def read_raw(self, reference: Reference) -> JsonValue:
        """Return the value at `reference`, without selecting a column."""
        state, path = self.find_field(reference.root, reference.path)
        if state is None:
            return get_at_path(
                self._get_non_field_value(reference.root),
                path if reference.root != PARENT else reference.path,
            )
        value = None if state.is_null else state.value
        return UNDEFINED if value in SENTINELS else get_at_path(value, path)

    def read_value(self, reference: Reference) -> JsonValue:
        """Return the value of the placeholder `reference`."""
        state, path = self.find_field(reference.root, reference.path)
        if state is None:
            return self.read_raw(reference)
        if state.field.has_rows:
            return get_at_path(state.row_outputs, path if state.field.type == "table" else ())
        if (
            state.field.type in _TYPES_WITHOUT_COLUMNS
            or reference.is_deep
            or reference.root == PARENT
        ):
            return self.read_raw(reference)
        return select_column(state.value, path[0] if path else state.field.spec.placeholder_column)

    def read_masked(self, reference: Reference) -> JsonValue:
        """Return the value of `reference` with secrets masked, for a message or a label."""
        value = self.read_value(reference)
        state, _ = self.find_field(reference.root, reference.path)
        if value is UNDEFINED:
            return ""
        if self.is_constant(reference):
            return self._get_masked_constant(reference)
        if state is None:
            return MASK if reference.root == PARENT and isinstance(value, dict) else value
        return state.mask_value(value)

    def iter_constant_secrets(self, reference: Reference) -> Iterator[str]:
        if self.is_constant(reference):
            masked = self._get_masked_constant(reference)
            yield from iter_masked_strings(self.read_raw(reference), masked)

    def _get_masked_constant(self, reference: Reference) -> JsonValue:
        return get_at_path(self.context.root.masked_constants, (reference.root, *reference.path))

    def _get_non_field_value(self, root: str) -> JsonValue:
        if root == USER:
            return self.context.user
        if root == PARENT and self.parent:
            return self.parent.get_values()
        return self.context.root.constants.get(root, UNDEFINED)

    def get_values(self) -> JsonObject:
        values = {name: s.value for name, s in self.states.items() if s.value is not UNDEFINED}
        return values | ({PARENT: self.parent.get_values()} if self.parent else {})

    def get_input_states(self, form_field: FormField) -> list[FieldState]:
        """Return the states that `form_field` is computed from, including in parent forms."""
        states = []
        for read in form_field.value_references:
            if state := self.find_field(read.root, read.path)[0]:
                states.append(state)
            elif read.root == PARENT:
                states += self._get_ancestor_states()
        return states

    def _get_ancestor_states(self) -> list[FieldState]:
        return (
            [*self.parent.states.values(), *self.parent._get_ancestor_states()]
            if self.parent
            else []
        )
