"""The payload of a job. This module does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from sidelane_core.masking.encodings import MIN_SECRET_LENGTH
from sidelane_forms.definitions.form import Form, split_model_path
from sidelane_forms.definitions.schema import JOB_RESTRICTIONS
from sidelane_forms.engine.resolution import Resolution
from sidelane_forms.errors import FormError, check_nesting_depth
from sidelane_forms.js_values import MASK, JsonObject, JsonValue
from sidelane_forms.redaction import NOLOG, iter_masked_strings, mask_secret_keys


@dataclass(frozen=True, repr=False)
class JobPayload:
    extravars: JsonObject
    masked: JsonObject
    # Maps a variable name to the name of a stored credential.
    credentials: JsonObject
    passwords: list[str]
    # The user's input without passwords. None for raw extravars.
    values: JsonObject | None = None
    uploads: list[str] = field(default_factory=list)

    @classmethod
    def from_resolution(cls, resolution: Resolution, uploads: list[str]) -> Self:
        extravars, masked = resolution.extravars, resolution.masked_extravars
        secrets = sorted(resolution.secrets)
        return cls(
            extravars, masked, resolution.credentials, secrets, resolution.user_input, uploads
        )

    @classmethod
    def from_raw_extravars(
        cls, form: Form, raw_extravars: JsonObject, credentials: JsonObject | None = None
    ) -> Self:
        """Build a payload from `raw_extravars`, without properties that no form field writes."""
        check_nesting_depth(raw_extravars)
        declared_paths = collect_output_paths(form)
        extravars = {
            k: v
            for k, v in raw_extravars.items()
            if not _is_property_key(k) or (k,) in declared_paths
        }
        for name in JOB_RESTRICTIONS:
            value, key = raw_extravars.get(f"__{name}__"), f"__{name}__"
            if value and key not in extravars and value != form.definition.get(name):
                message = f"No field of the form writes {key}, so the job would run without it."
                raise FormError("invalid_request", message)
        candidates = extravars | (credentials or {})
        credential_names = {
            name: candidates[name]
            for name, form_field in form.fields.items()
            if form_field.spec.as_credential and candidates.get(name)
        }
        masked = _mask_keys(extravars, _collect_password_keys(form), NOLOG)
        return cls(
            extravars, masked, credential_names, list(iter_masked_strings(extravars, masked))
        )

    @property
    def redacted(self) -> JsonObject:
        redacted: JsonObject = mask_secret_keys(self.masked)
        return redacted

    @property
    def secrets(self) -> list[str]:
        """The strings to mask in output. A short value of a key such as `token_type` is exempt."""
        suspected_secrets = (
            text for text in iter_masked_strings(self.masked, self.redacted) if text != MASK
        )
        return [
            *self.passwords,
            *(text for text in suspected_secrets if len(text) >= MIN_SECRET_LENGTH),
        ]

    @property
    def has_secrets(self) -> bool:
        return bool(self.passwords) or self.redacted != self.extravars


def collect_output_paths(form: Form, prefix: str = "") -> set[tuple[str, ...]]:
    """Return the extravars paths that the fields of `form` write."""
    paths: set[tuple[str, ...]] = set()
    for form_field in form.fields.values():
        if form_field.step and form_field.subform:
            paths |= collect_output_paths(form_field.subform, form_field.step.default_model)
        elif form_field.is_output:
            paths |= {
                split_model_path(prefix, path)
                for path in form_field.spec.model or [form_field.name]
            }
    return paths


def mask_password_fields(forms: Iterable[Form], arguments: JsonObject) -> JsonObject:
    """Mask each value under the name, or an output key, of a password field of `forms`."""
    keys = {key for form in forms for key in _collect_password_keys(form, with_names=True)}
    return {name: _mask_keys(value, keys, NOLOG) for name, value in arguments.items()}


def _is_property_key(key: str) -> bool:
    return key.startswith("__") and key.endswith("__")


def _collect_password_keys(form: Form, *, with_names: bool = False) -> set[str]:
    keys = set()
    for form_field in form.fields.values():
        if form_field.subform:
            keys |= _collect_password_keys(form_field.subform, with_names=with_names)
        elif form_field.type == "password":
            keys |= form_field.output_keys | ({form_field.name} if with_names else set())
    return keys


def _mask_keys(value: JsonValue, keys: set[str], mask: str, is_masked: bool = False) -> JsonValue:
    if isinstance(value, dict):
        return {key: _mask_keys(item, keys, mask, key in keys) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_keys(item, keys, mask, is_masked) for item in value]
    return mask if is_masked and value not in (None, "") else value
