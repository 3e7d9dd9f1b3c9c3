"""The part of a caller's values that may be stored: user input without passwords."""

from dataclasses import dataclass, field

from sidelane_forms.definitions.form import Form, FormField
from sidelane_forms.engine.extravars import OUTPUT_KEY
from sidelane_forms.engine.inputs import parse_input
from sidelane_forms.js_values import MASK, JsonObject, JsonValue, is_empty


@dataclass
class UserInputValues:
    values: JsonObject = field(default_factory=dict)
    # The paths of the omitted values, such as `hosts[0].password`.
    passwords: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    other: list[str] = field(default_factory=list)


def extract_user_input(form: Form, values: JsonObject, *, keep_files: bool) -> UserInputValues:
    user_input = UserInputValues()
    user_input.values = _InputFilter(user_input, keep_files).filter_record(form, values, "", None)
    return user_input


@dataclass
class _InputFilter:
    user_input: UserInputValues
    keep_files: bool

    def filter_record(
        self, form: Form, values: JsonObject, prefix: str, owner: FormField | None
    ) -> JsonObject:
        retained_values = {}
        markers = owner.markers if owner else []
        # A deleted row is not computed again, but a computed cell may copy the row's password.
        keeps_computed = (
            owner is not None
            and values.get(owner.spec.delete_marker)
            and not any(
                form_field.type == "password" or form_field.subform
                for form_field in form.fields.values()
            )
        )
        for name, value in values.items():
            form_field, path = form.fields.get(name), prefix + name
            if form_field is None:
                if form.inline or name in markers:
                    retained_values[name] = value
                elif name != OUTPUT_KEY:
                    self.user_input.unknown.append(path)
            elif form_field.type == "password":
                self.user_input.passwords.append(path)
            elif (form_field.type == "file" and not self.keep_files) or not (
                form_field.accepts_input or keeps_computed
            ):
                self.user_input.other.append(path)
            else:
                retained_values[name] = (
                    self._filter_nested_value(form_field, form_field.subform, value, path)
                    if form_field.subform
                    else value
                )
        return retained_values

    def _filter_nested_value(
        self, form_field: FormField, subform: Form, value: JsonValue, path: str
    ) -> JsonValue:
        value, _ = parse_input(form_field.spec, value)
        if isinstance(value, dict):
            return self.filter_record(subform, value, f"{path}.", form_field)
        if isinstance(value, list):
            return [
                self._filter_nested_value(form_field, subform, row, f"{path}[{index}]")
                for index, row in enumerate(value)
            ]
        # In a value of any other type, a password cannot be identified.
        return None


def mask_passwords(form_field: FormField, value: JsonValue) -> JsonValue:
    """Mask the passwords in an unresolved `value`, such as a default."""
    if form_field.type == "password":
        return value if is_empty(value) else MASK
    if form_field.subform and isinstance(value, list):
        return [mask_passwords(form_field, row) for row in value]
    if form_field.subform and isinstance(value, dict):
        fields = form_field.subform.fields
        return {k: mask_passwords(fields[k], v) if k in fields else v for k, v in value.items()}
    return value
