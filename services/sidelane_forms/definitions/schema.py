"""The properties of forms, fields and the config file that change behaviour."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from sidelane_forms.js_values import UNDEFINED, JsonObject, JsonValue, to_list, to_text

Text = Annotated[str, BeforeValidator(lambda v: v if isinstance(v, list | dict) else to_text(v))]
TextList = Annotated[list[Text], BeforeValidator(to_list)]
Bound = int | float | str | None

FieldType = Literal[
    "text",
    "textarea",
    "password",
    "number",
    "checkbox",
    "radio",
    "enum",
    "expression",
    "html",
    "datetime",
    "file",
    "yaml",
    "list",
    "table",
]

# The properties that each shorthand type sets: (defaults, overrides).
_LOCAL = {"type": "expression", "runLocal": True}
_ALIASES: dict[str, tuple[JsonObject, JsonObject]] = {
    "query": ({}, {"type": "enum"}),
    "local": ({"hide": True, "output": False}, _LOCAL),
    "local_out": ({"hide": True}, _LOCAL),
    "credential": ({"hide": True, "asCredential": True}, _LOCAL),
    "html": ({}, {"runLocal": True}),
}
# If one of these is missing, a job does more than requested or runs on other hosts.
JOB_RESTRICTIONS = ("check", "inventory", "limit", "tags")
_REQUIRED_PROPERTY_BY_TYPE = {
    "ansible": "playbook",
    "awx": "template",
    "multistep": "steps",
    "tool": "tool",
}


def expand_alias(field: JsonObject) -> JsonObject:
    defaults, overrides = _ALIASES.get(str(field.get("type")), ({}, {}))
    if "noOutput" in field:
        defaults = {key: value for key, value in defaults.items() if key != "output"}
    return {**field, **{k: v for k, v in defaults.items() if k not in field}, **overrides}


class Spec(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A key with a null value counts as unset.
        return cls._expand_aliases({key: value for key, value in data.items() if value is not None})

    @classmethod
    def _expand_aliases(cls, data: JsonObject) -> JsonObject:
        return data


class Dependency(Spec):
    name: Text
    values: Annotated[list[JsonValue], BeforeValidator(to_list)] | None = None
    is_valid: bool | None = None

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        if self.values is None and self.is_valid is None:
            raise ValueError("a dependency needs `values` or `isValid`")
        return self


class RuleSpec(Spec):
    description: Text = ""


class RegexRule(RuleSpec):
    expression: Text


class FieldRule(RuleSpec):
    field: Text
    when: Literal["add", "edit"] | None = None


class Database(Spec):
    name: Text
    type: str | None = None


def _wrap_in_mapping(key: str, value: JsonValue) -> JsonValue:
    return value if isinstance(value, dict) else {key: value}


class FieldSpec(Spec):
    name: Text = Field(min_length=1)
    type: FieldType
    label: Text = ""
    help: Text = ""
    placeholder: Text = ""

    default: JsonValue = UNDEFINED
    eval_default: bool = False
    value: JsonValue = UNDEFINED
    values: list[JsonValue] | None = None
    expression: Text = ""
    run_local: bool = False
    query: Text = ""
    db_config: Annotated[
        list[Database],
        BeforeValidator(lambda v: [_wrap_in_mapping("name", db) for db in to_list(v)]),
    ] = []
    jq: Text = ""
    editable: bool = False
    readonly: bool = False
    ignore_incomplete: bool = False
    dependencies: list[Dependency] = []
    dependency_fn: Literal["and", "or", "nand", "nor"] = "and"

    multiple: bool = False
    horizontal: bool = False
    columns: TextList = []
    value_column: Text = ""
    placeholder_column: Text = ""
    preview_column: Text = ""
    date_type: Literal["date", "datetime", "time", "week", "month", "year"] | None = None
    convert_to_utc: bool = False

    required: bool = False
    min_value: Bound = None
    max_value: Bound = None
    min_length: Bound = None
    max_length: Bound = None
    min_size: Bound = None
    max_size: Bound = None
    regex: (
        Annotated[RegexRule, BeforeValidator(lambda v: _wrap_in_mapping("expression", v))] | None
    ) = None
    valid_if: FieldRule | None = None
    valid_if_not: FieldRule | None = None
    not_in: FieldRule | None = None
    is_in: FieldRule | None = Field(None, alias="in")
    same_as: Text = ""
    yaml_error: RuleSpec | None = None

    subform: Text = ""
    table_fields: list[FieldSpec] = []
    options_from: Text = Field("", alias="from")
    allow_insert: bool = True
    allow_delete: bool = True
    insert_marker: Text = ""
    update_marker: Text = ""
    delete_marker: Text = ""
    readonly_columns: TextList = []

    model: TextList = []
    output: bool = True
    no_output: bool = False
    output_object: bool = False
    as_credential: bool = False

    @classmethod
    def _expand_aliases(cls, data: JsonObject) -> JsonObject:
        return expand_alias(data)

    @model_validator(mode="after")
    def _check_required_properties(self) -> Self:
        if self.query and not self.expression and not self.db_config:
            raise ValueError("a `query` needs `dbConfig`")
        if self.type == "list" and not self.subform:
            raise ValueError("a list needs `subform`")
        if self.type == "table" and not self.table_fields:
            raise ValueError("a table needs `tableFields`")
        if self.type == "datetime" and not self.date_type:
            raise ValueError("a datetime needs `dateType`")
        return self


class WizardStep(Spec):
    subform: Text
    name: Text = ""
    title: Text = ""
    default_model: Text = ""
    when: Text = ""
    optional: bool = False


class FormSpec(Spec):
    """Execution properties (`playbook`, `steps`, `approval`...) stay in `Form.definition`."""

    name: Text = Field(min_length=1)
    type: Literal["ansible", "awx", "multistep", "tool", "subform"]
    description: Text = ""
    categories: TextList = ["Default"]
    roles: TextList = []
    fields: list[FieldSpec] = []
    wizard: list[WizardStep] = []
    vars_files: TextList = []
    enable_for_chat: bool = False
    allow_payload_change: bool = False
    allow_relaunch: bool = True
    disable_relaunch: bool = False
    launch_validation: Literal["off", "log", "enforce", False] = "off"

    @model_validator(mode="after")
    def _check_required_properties(self) -> Self:
        required_property = _REQUIRED_PROPERTY_BY_TYPE.get(self.type)
        if required_property and not (self.model_extra or {}).get(required_property):
            raise ValueError(f"a form of type {self.type} needs `{required_property}`")
        if required_property and "roles" not in self.model_fields_set:
            raise ValueError("a form needs `roles`; an empty list means admins only")
        if self.wizard and self.fields:
            raise ValueError("a wizard has no `fields` of its own")
        return self


class Role(Spec):
    name: Text
    groups: TextList = []
    users: TextList = []
    options: dict[str, bool] = {}


class Config(Spec):
    categories: list[JsonObject] = [{"name": "Default"}]
    roles: list[Role] = Field(
        [{"name": "admin", "groups": ["local/admins"]}], validate_default=True
    )
    constants: JsonObject = {}
