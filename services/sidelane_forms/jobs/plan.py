"""A job's execution plan. It is fixed at launch, so a form edit does not affect a pending job."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_forms.definitions.form import Form
from sidelane_forms.definitions.schema import Spec, Text, TextList
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.placeholders import get_at_path, render_template
from sidelane_forms.jobs.documents import StoredApproval, StoredNotifications
from sidelane_forms.jobs.payload import JobPayload, collect_output_paths
from sidelane_forms.js_values import JsonObject, is_empty, to_list, to_text

CommaSeparatedText = Annotated[
    str, BeforeValidator(lambda value: ",".join(map(to_text, to_list(value))))
]

# The properties that a field can set, by writing the extravar `__name__`.
_GLOBAL_PROPERTIES = ("check", "diff", "verbose")
_SHARED_PROPERTIES = (*_GLOBAL_PROPERTIES, "inventory", "tags", "limit", "credentials")
STEP_PROPERTIES = (
    *_SHARED_PROPERTIES,
    *("playbook", "playbookSubPath", "ansibleCredentials", "vaultCredentials"),
    *("template", "awx", "awxCredentials", "executionEnvironment", "instanceGroups", "scmBranch"),
)


class _PlanModel(Spec):
    model_config = ConfigDict(extra="ignore", serialize_by_alias=True, defer_build=True)


class Notifications(_PlanModel):
    recipients: TextList = []
    on_status: TextList = []
    on_event: TextList = []

    def to_document(self) -> StoredNotifications:
        return {"recipients": self.recipients, "onStatus": self.on_status, "onEvent": self.on_event}


class Approval(_PlanModel):
    title: Text = "Approval needed"
    message: Text = ""
    roles: TextList = []
    allow_self: bool = False
    notifications: TextList = []

    def render_document(self, extravars: JsonObject) -> StoredApproval:
        def render_text(text: str) -> str:
            return render_template(
                text, lambda reference: get_at_path(extravars, (reference.root, *reference.path))
            )

        return {
            "title": render_text(self.title),
            "message": render_text(self.message),
            "roles": self.roles,
            "allowSelf": self.allow_self,
            "notifications": self.notifications,
        }


class JobStep(_PlanModel):
    name: Text = ""
    type: Literal["ansible", "awx", "tool"]
    key: Text = ""
    if_extra_var: Text = ""
    continue_on_failure: bool = Field(False, alias="continue")
    always: bool = False
    approval: Approval | None = None
    notifications: Notifications = Notifications()

    inventory: TextList = []
    tags: CommaSeparatedText = ""
    limit: CommaSeparatedText = ""
    check: bool = False
    diff: bool = False
    verbose: bool = False
    credentials: dict[str, Text] = {}
    allow_jinja_in_extravars: bool = False
    # The properties that were set by a field, and so may be user input.
    from_fields: list[str] = Field([], alias="fromFields")

    playbook: Text = ""
    playbook_sub_path: Text = ""
    ansible_credentials: Text = ""
    vault_credentials: Text = ""

    template: Text = ""
    awx: Text = "awx"
    awx_credentials: TextList = []
    execution_environment: Text = ""
    instance_groups: TextList = []
    scm_branch: Text = Field("", validation_alias=AliasChoices("scmBranch", "scm_branch"))

    tool: Text = ""

    @property
    def target(self) -> str:
        return {"ansible": self.playbook, "awx": self.template, "tool": self.tool}[self.type]

    def should_run(self, extravars: JsonObject) -> bool:
        return not self.if_extra_var or extravars.get(self.if_extra_var) is True

    def select_extravars(self, extravars: JsonObject) -> JsonObject:
        subtree = extravars.get(self.key) if self.key else None
        return subtree if isinstance(subtree, dict) else extravars


class JobPlan(_PlanModel):
    steps: list[JobStep]
    approval: Approval | None = None
    notifications: Notifications = Notifications()
    abortable: bool = True


def get_step_definitions(form: Form) -> list[JsonObject]:
    definition = form.definition
    if form.spec.type != "multistep":
        return [{k: v for k, v in definition.items() if k not in ("approval", "notifications")}]
    shared_properties = {
        k: definition[k] for k in (*_SHARED_PROPERTIES, "allowJinjaInExtravars") if k in definition
    }
    steps = to_list(definition["steps"])
    return [shared_properties | step if isinstance(step, dict) else {} for step in steps]


def build_plan(form: Form, payload: JobPayload, *, verbose: bool) -> JobPlan:
    steps = [
        _apply_field_overrides(step, form, payload.extravars) for step in get_step_definitions(form)
    ]
    if verbose:
        steps = [step | {"verbose": True} for step in steps]
    try:
        plan = parse_model(JobPlan, form.definition | {"steps": steps})
    except ServiceError as error:
        message = f"The form '{form.name}' cannot be run: {error.summary}"
        raise FormError("invalid_request", message) from None
    for step in plan.steps:
        if not step.target:
            message = f"The step '{step.name}' names no playbook, template or tool."
            raise FormError("invalid_request", message)
    return plan


def _apply_field_overrides(step: JsonObject, form: Form, extravars: JsonObject) -> JsonObject:
    """Override the properties of `step` from `extravars`, at paths that a field declares.

    A user-supplied structure at any other path sets no property.
    """
    declared_paths, key = collect_output_paths(form), step.get("key")
    prefix = (key,) if isinstance(key, str) and isinstance(extravars.get(key), dict) else ()
    paths: list[tuple[str, tuple[str, ...]]]
    paths = [(name, (f"__{name}__",)) for name in _GLOBAL_PROPERTIES]
    paths += [(name, (*prefix, f"__{name}__")) for name in STEP_PROPERTIES]
    overrides = {
        name: value
        for name, path in paths
        if path in declared_paths and not is_empty(value := get_at_path(extravars, path))
    }
    return step | overrides | {"fromFields": list(overrides)}
