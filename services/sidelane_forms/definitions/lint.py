"""Finds errors in a form that schema validation does not detect."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from sidelane_forms.definitions.form import Form, FormField
from sidelane_forms.definitions.schema import FieldSpec
from sidelane_forms.expressions.placeholders import PARENT, USER
from sidelane_forms.js_values import to_list

_SPEC_PROPERTIES = [info.alias or name for name, info in FieldSpec.model_fields.items()]
_DISPLAY_PROPERTIES = """
    icon group line width size hide isHtml switch sticky pctColumns filterColumns keydown refresh
    titleAdd titleEdit tableTitleAdd tableTitleEdit showLoadButton showDownloadButton noLog accept
    insertColumns
"""
_PROPERTIES = {*_SPEC_PROPERTIES, *_DISPLAY_PROPERTIES.split()}
# A misspelling of one of these would let a job do more than its author intended.
_SAFETY_PROPERTIES = {"approval", "check", "limit", "tags", "allowRelaunch", "launchValidation"}
_CREDENTIAL_PROPERTIES = ("credentials", "ansibleCredentials", "vaultCredentials")

# In AnsibleForms, this name is the application's own database login.
SELF_CREDENTIAL = "__self__"
SELF_CREDENTIAL_PROBLEM = (
    f"uses the credential {SELF_CREDENTIAL}, which Sidelane does not provide; "
    "store a credential and use its name"
)


def find_self_credentials(form: Form) -> Iterator[tuple[str | int, ...]]:
    """Yield the path of each property of `form` or of its steps that names `SELF_CREDENTIAL`."""
    steps = enumerate(to_list(form.definition.get("steps")))
    parts = [((), form.definition), *((("steps", index), step) for index, step in steps)]
    for path, part in parts:
        for name in _CREDENTIAL_PROPERTIES if isinstance(part, dict) else ():
            value = part.get(name)
            if SELF_CREDENTIAL in (value.values() if isinstance(value, dict) else [value]):
                yield (*path, name)


def find_misspelled_safety_properties(form: Form) -> Iterator[str]:
    for part in (form.definition, *to_list(form.definition.get("steps"))):
        for name in part if isinstance(part, dict) else ():
            if name not in (*_SAFETY_PROPERTIES, "hasApproval"):
                for suggestion in get_close_matches(name, _SAFETY_PROPERTIES, 1, cutoff=0.8):
                    yield f"there is no property '{name}' (did you mean '{suggestion}'?)"


def lint_form(form: Form) -> Iterator[tuple[int, str]]:
    """Yield the field index and the message of each warning about `form`."""
    field_indexes = {spec.name: index for index, spec in enumerate(form.spec.fields)}
    for index, spec in enumerate(form.spec.fields):
        if field_indexes[spec.name] != index:
            yield index, f"field '{spec.name}' is replaced by a later field of the same name"
    known_names = {*form.fields, *form.constants, USER, PARENT}
    for name, field in form.fields.items():
        for text in _iter_field_warnings(field, known_names):
            yield field_indexes.get(name, 0), f"field '{name}' {text}"
    for cycle in form.cycles:
        yield (
            field_indexes.get(cycle[0], 0),
            f"these fields depend on each other: {', '.join(cycle)}",
        )


def find_regexes(form: Form) -> Iterator[tuple[int, str, str]]:
    """Yield the field index, a description of the field and the pattern of each `regex` rule."""
    for index, spec in enumerate(form.spec.fields):
        if spec.regex:
            yield index, f"field '{spec.name}'", spec.regex.expression
        for column in spec.table_fields:
            if column.regex:
                yield index, f"field '{spec.name}' column '{column.name}'", column.regex.expression


def _iter_field_warnings(field: FormField, known_names: set[str]) -> Iterator[str]:
    reads = field.visibility_references + field.value_references + field.rule_references
    for name in dict.fromkeys(read.root for read in reads):
        if name not in known_names:
            yield f"refers to the unknown name '{name}'{_format_suggestion(name, known_names)}"
    if re.search(r"""[.\[\]()'"`]""", field.name):
        yield "has a dot, bracket or quote in its name, so no placeholder can read it"
    if _uses_self_credential(field.spec):
        yield SELF_CREDENTIAL_PROBLEM
    for model in field.spec.model:
        if "$(" in model:
            yield f"has a placeholder in its model '{model}', which is used as a literal key"
    for name in field.spec.model_extra or {}:
        if name not in _PROPERTIES:
            yield f"has the unknown property '{name}'{_format_suggestion(name, _PROPERTIES)}"
    if field.subform and field.subform.inline:
        for column in field.subform.fields.values():
            for text in _iter_field_warnings(column, known_names | {*field.subform.fields}):
                yield f"column '{column.name}' {text}"


def _uses_self_credential(spec: FieldSpec) -> bool:
    names = [database.name for database in spec.db_config]
    if spec.as_credential:
        names += [spec.default, spec.value, *(spec.values or ())]
    is_in_expression = re.search(f"""['"`]{SELF_CREDENTIAL}['"`]""", spec.expression)
    return SELF_CREDENTIAL in names or bool(is_in_expression)


def _format_suggestion(name: str, known_names: set[str]) -> str:
    return "".join(
        f" (did you mean '{suggestion}'?)" for suggestion in get_close_matches(name, known_names, 1)
    )
