"""Password and file fields, which the user fills in on the page and the model never handles."""

from sidelane_forms.js_values import JsonObject

_SENSITIVE_TYPES = ("password", "file")


class SensitiveFields:
    def __init__(self, form: JsonObject) -> None:
        """Index the fields of `form`, a result of `get_form`."""
        steps = [
            {
                "name": step.get("name") or step["subform"],
                "type": "yaml",
                "subform": step["subform"],
            }
            for step in form.get("wizard") or ()
        ]
        self._fields: list[JsonObject] = steps or form["fields"]
        self._subforms = {
            subform["name"]: subform["fields"] for subform in form.get("subforms", ())
        }

    def list_names(self) -> list[str]:
        """Return the names of top-level fields that are sensitive or contain a sensitive field."""
        return [field["name"] for field in self._fields if self._contains_sensitive_field(field)]

    def remove_values(self, values: object, subform: str | None = None) -> object:
        return self._remove_sensitive_values(values, self._subforms.get(subform, self._fields))

    def _get_nested_fields(self, field: JsonObject) -> list[JsonObject]:
        nested_fields: list[JsonObject] = field.get("tableFields") or self._subforms.get(
            field.get("subform"), []
        )
        return nested_fields

    def _contains_sensitive_field(self, field: JsonObject) -> bool:
        return field["type"] in _SENSITIVE_TYPES or any(
            map(self._contains_sensitive_field, self._get_nested_fields(field))
        )

    def _remove_sensitive_values(self, value: object, fields: list[JsonObject]) -> object:
        if isinstance(value, list):
            return [self._remove_sensitive_values(row, fields) for row in value]
        if not isinstance(value, dict):
            # Rows can also be written as YAML text, which could contain a sensitive value.
            return None
        filtered = dict(value)
        for field in filter(self._contains_sensitive_field, fields):
            field_value = filtered.pop(field["name"], None)
            if field_value is not None and field["type"] not in _SENSITIVE_TYPES:
                filtered[field["name"]] = self._remove_sensitive_values(
                    field_value, self._get_nested_fields(field)
                )
        return filtered
