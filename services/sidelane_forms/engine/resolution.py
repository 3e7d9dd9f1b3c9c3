"""A resolved form: the report for the caller, and the payload for a launch."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cached_property

from sidelane_forms.engine import extravars as extravars_builder
from sidelane_forms.engine import validators
from sidelane_forms.engine.help_text import render_help
from sidelane_forms.engine.state import FieldState, Scope
from sidelane_forms.engine.user_input import extract_user_input, mask_passwords
from sidelane_forms.engine.validation_summary import summarize_validation
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.placeholders import render_template
from sidelane_forms.js_values import (
    UNDEFINED,
    JsonObject,
    JsonValue,
    hash_json,
    is_empty,
    to_canonical_json,
)

# Returns a keyed digest as text. The key never leaves the vault.
Digest = Callable[[bytes], Awaitable[str]]

DEFAULT_MAX_OPTIONS = 200


async def compute_payload_hash(
    form: str,
    extravars: JsonObject,
    masked_extravars: JsonObject,
    credentials: JsonObject,
    digest: Digest,
    variables: Mapping[str, JsonValue] | None = None,
) -> str:
    """Hash a payload. Secrets are hashed with the keyed `digest`, so guesses cannot be tested."""
    payload = {"form": form, "extravars": masked_extravars, "credentials": credentials}
    if variables or extravars != masked_extravars:
        payload["secrets"] = await digest(
            to_canonical_json([form, extravars, dict(variables or {})])
        )
    return hash_json(payload)


class Resolution:
    def __init__(self, scope: Scope) -> None:
        self.form = scope.form
        self.validation = summarize_validation(scope)
        self._scope = scope

    @property
    def is_complete(self) -> bool:
        return self.validation.is_complete

    def require_complete(self) -> None:
        if not self.is_complete:
            details = self.validation.to_details()
            parts = [
                f"{key}: {', '.join(names)}" for key, names in list(details.items())[:3] if names
            ]
            message = f"The form '{self.form.name}' is not complete ({'; '.join(parts)})."
            raise FormError("form_incomplete", message, **details)

    @cached_property
    def extravars(self) -> JsonObject:
        """Unmasked, for the job only. Parts are shared with caches, so never modify it."""
        return extravars_builder.build_extravars(self._scope, masked=False)

    @cached_property
    def masked_extravars(self) -> JsonObject:
        return (
            extravars_builder.build_extravars(self._scope, masked=True)
            if self.secrets
            else self.extravars
        )

    @cached_property
    def credentials(self) -> JsonObject:
        """The name of a stored credential for each `asCredential` field."""
        return {
            state.field.name: value
            for _, state in self._iter_visible_states()
            if state.field.spec.as_credential
            and not is_empty(value := self.masked_extravars.get(state.field.name))
        }

    async def compute_payload_hash(
        self, digest: Digest, variables: Mapping[str, JsonValue] | None = None
    ) -> str:
        return await compute_payload_hash(
            self.form.name,
            self.extravars,
            self.masked_extravars,
            self.credentials,
            digest,
            variables,
        )

    async def build_approval_payload(
        self, digest: Digest, variables: Mapping[str, JsonValue] | None = None
    ) -> JsonObject:
        return {
            "modeledExtravars": self.masked_extravars,
            "credentials": self.credentials,
            "payloadHash": await self.compute_payload_hash(digest, variables),
        }

    @cached_property
    def secrets(self) -> frozenset[str]:
        """Every password and credential secret that the extravars may contain."""
        return frozenset[str]().union(*(state.secrets for state in self._scope.states.values()))

    @property
    def password_fields(self) -> list[str]:
        """The paths of visible password fields, in rows too. A waiting field may become hidden."""
        states = self._iter_visible_states()
        return [path for path, s in states if s.field.type == "password" and s.status != "waiting"]

    @property
    def file_fields(self) -> list[str]:
        """The paths of visible, non-empty file fields."""
        states = self._iter_visible_states()
        return [path for path, s in states if s.field.type == "file" and not is_empty(s.value)]

    @property
    def user_input(self) -> JsonObject:
        """The submitted values, without passwords, defaults or computed values."""
        return extract_user_input(self.form, self._scope.submitted_values, keep_files=True).values

    @property
    def warnings(self) -> list[str]:
        unknown_field_warnings = [
            f"The form has no field '{name}'; its value is ignored."
            for name in self._scope.submitted_values
            if name not in self.form.fields and not name.startswith("__")
        ]
        return [*self.form.warnings, *self._scope.context.warnings, *unknown_field_warnings[:20]]

    def _iter_visible_states(
        self, scope: Scope | None = None, prefix: str = ""
    ) -> Iterator[tuple[str, FieldState]]:
        for name, state in (scope or self._scope).states.items():
            if state.status != "hidden":
                yield prefix + name, state
            for index, row in enumerate(state.rows or []):
                if not row.is_deleted:
                    step = f"[{index}]" if state.field.has_rows else ""
                    yield from self._iter_visible_states(row, f"{prefix}{name}{step}.")

    def render_help_texts(self) -> dict[str, str]:
        """Return the help of each field that has one, as HTML."""
        return {
            name: render_help(state.field.spec.help, self._scope.read_masked)
            for name, state in self._scope.states.items()
            if state.field.spec.help
        }

    def build_report(self, max_options: int = DEFAULT_MAX_OPTIONS) -> JsonObject:
        states = self._scope.states.values()
        return {
            "form": self.form.name,
            "complete": self.is_complete,
            **self.validation.to_details(),
            "fields": [_serialize_field(self._scope, state, max_options) for state in states],
            "warnings": self.warnings,
            "formFingerprint": self.form.fingerprint,
        }


def _serialize_field(scope: Scope, state: FieldState, max_options: int) -> JsonObject:
    field = state.field
    entry = {
        "name": field.name,
        "label": validators.render_label(scope, state),
        "type": field.type,
        "required": field.spec.required,
        "visible": state.status != "hidden",
        "status": state.status,
        "source": state.source,
    }
    for key, text in (("help", field.spec.help), ("placeholder", field.spec.placeholder)):
        if "$(" in text:
            entry[key] = render_template(text, scope.read_masked)
    if state.status == "hidden":
        return entry
    if state.status == "waiting":
        return entry | {"waitingFor": list(state.waiting_for)}
    entry["needsInput"] = state.needs_input
    if (value := extravars_builder.build_field_value(state, masked=True)) is not UNDEFINED:
        entry["value"] = value
    if state.default is not UNDEFINED:
        entry["default"] = state.mask_value(mask_passwords(field, state.default))
    if state.options is not None:
        entry["options"] = state.mask_value(state.options[:max_options])
        entry["optionCount"] = len(state.options)
        entry["optionsTruncated"] = len(state.options) > max_options
    if any(violation.type == "notInOptions" for violation in state.value_errors):
        entry["notInOptions"] = True
        entry["invalidChoices"] = state.mask_value(list(state.invalid_choices))
    if state.violations:
        entry["validationErrors"] = [violation._asdict() for violation in state.violations]
    if field.has_rows:
        entry["rows"] = len(state.rows or [])
    if state.error:
        entry["error"] = state.error
    if _contains_failed_lookup(state):
        entry["lookupFailed"] = True
    return entry


def _contains_failed_lookup(state: FieldState) -> bool:
    return state.lookup_failed or any(
        _contains_failed_lookup(cell) for row in state.rows or [] for cell in row.states.values()
    )
