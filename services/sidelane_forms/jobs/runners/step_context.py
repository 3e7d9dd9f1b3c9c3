"""The context that is passed to a step runner."""

from dataclasses import dataclass, field

from sidelane_contracts.caller import Caller
from sidelane_contracts.jobs import JobRunInput
from sidelane_forms.context import FormsService
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.lookup_protocol import Credential
from sidelane_forms.jobs.documents import JobDocument
from sidelane_forms.jobs.plan import STEP_PROPERTIES, JobStep
from sidelane_forms.jobs.repository import JobInput
from sidelane_forms.js_values import JsonObject, to_text
from sidelane_runs import RunContext
from sidelane_runtime.identity import require_unrevoked


@dataclass(repr=False)
class StepContext:
    forms: FormsService
    run_context: RunContext[JobRunInput]
    job: JobDocument
    job_input: JobInput
    step: JobStep
    # The id of the step's child job in a multistep form, or else of `job`.
    job_id: int
    # Fetched before the step begins, so that its output can be masked.
    credentials: dict[str, Credential] = field(default_factory=dict)

    @property
    def arguments(self) -> JsonObject:
        """The approved payload, or the subtree that the step's `key` selects."""
        return self.step.select_extravars(self.job_input.payload.extravars)

    @property
    def extravars(self) -> JsonObject:
        step_properties = self.step.model_dump(exclude_defaults=True)
        properties = {
            f"__{name}__": step_properties[name]
            for name in STEP_PROPERTIES
            if name in step_properties
        }
        return properties | self.arguments | self.job_input.added_vars | {"__jobid__": self.job_id}

    @property
    def credential_vars(self) -> JsonObject:
        return {
            name: self.get_credential(credential_name).to_record()
            for name, credential_name in self._credentials_by_variable.items()
        }

    @property
    def credential_names(self) -> list[str]:
        step = self.step
        step_credentials = (
            [step.awx] if step.type == "awx" else [step.ansible_credentials, step.vault_credentials]
        )
        return list(filter(None, [*step_credentials, *self._credentials_by_variable.values()]))

    def get_credential(self, name: str) -> Credential:
        if name not in self.credentials:
            raise FormError("not_found", f"No unique stored credential matches '{name}'.")
        return self.credentials[name]

    @property
    def _credentials_by_variable(self) -> dict[str, str]:
        names_by_variable = self.step.credentials | self.job_input.payload.credentials
        return {variable: to_text(name) for variable, name in names_by_variable.items()}


async def get_run_caller(run_context: RunContext[JobRunInput], started_by: str | None) -> Caller:
    """Return a caller with the current permissions of the run's key.

    If the key `started_by` is an expiring one, only its user's permissions apply. Revoking the key
    stops the run in both cases.
    """
    run = run_context.run
    if run.key:
        return await run_context.get_caller()
    if started_by:
        await require_unrevoked(run_context.runs.runtime.registry, started_by)
    return Caller(org=run.org, key="", user=run.user, end_user=run.end_user)
