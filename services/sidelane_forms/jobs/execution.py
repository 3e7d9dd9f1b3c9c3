"""Executes the steps of a claimed job sequentially."""

from collections import Counter
from dataclasses import dataclass
from typing import Final

from sidelane_contracts.jobs import JobRunInput, JobStatus
from sidelane_core.errors import ServiceError
from sidelane_egress import EgressError
from sidelane_forms.context import FormsService
from sidelane_forms.expressions.lookup_protocol import Credential
from sidelane_forms.jobs.documents import JobChanges, JobDocument
from sidelane_forms.jobs.launch import serialize_masked_payload
from sidelane_forms.jobs.output import JobOutputWriter
from sidelane_forms.jobs.plan import JobStep
from sidelane_forms.jobs.repository import JobInput
from sidelane_forms.jobs.runners import awx, playbook, tool
from sidelane_forms.jobs.runners.step_context import StepContext
from sidelane_runs import RunContext, RunSuspendedError
from sidelane_runtime.mongo.database import get_utc_now

_RUNNERS = {"ansible": playbook.run_step, "awx": awx.run_step, "tool": tool.run_step}
_INHERITED_FIELDS: Final = (
    "form",
    "user",
    "user_type",
    "account",
    "key",
    "private_to",
    "end_user",
    "user_id",
    "requesters",
    "triggered_by",
)


@dataclass(repr=False)
class JobExecution:
    forms: FormsService
    run_context: RunContext[JobRunInput]
    job: JobDocument
    job_input: JobInput

    async def run(self) -> JobStatus:
        """Run the job and return its terminal status, or `approve` if an approval is pending."""
        if self.job["job_type"] == "multistep":
            return await self._run_steps()
        return await self._run_step(self.job_input.plan.steps[0], [self.job["_id"]])

    async def _run_steps(self) -> JobStatus:
        jobs, job_id, steps = self.forms.jobs, self.job["_id"], self.job_input.plan.steps
        # One entry per finished step: `success`, `skipped`, `failed` or `tolerated`.
        outcomes: list[str] = self.job["outcomes"]
        for step in steps[len(outcomes) :]:
            if self._is_skipped(step, outcomes):
                await jobs.outputs.append_line(job_id, f"STEP [{step.name}] skipped")
                outcomes.append("skipped")
            elif step.approval and self.job.get("approved_step") != len(outcomes):
                await jobs.outputs.append_line(job_id, f"STEP [{step.name}] waits for approval")
                approval = step.approval.render_document(
                    self.job_input.payload.redacted | self.job_input.added_vars
                )
                pending_changes: JobChanges = {
                    "status": "approve",
                    "approval": await jobs.cipher.encrypt_approval(job_id, approval),
                    "begun": False,
                    "step": step.name,
                    "outcomes": outcomes,
                    "waiting_step": len(outcomes),
                    "waiting_since": get_utc_now(),
                }
                if job := await jobs.update_job(job_id, {"status": "running"}, **pending_changes):
                    jobs.publish_event(job, "wait")
                return "approve"
            else:
                try:
                    status = await self._run_as_child(step)
                except RunSuspendedError:
                    await jobs.update_job(job_id, {}, outcomes=outcomes)
                    raise
                outcomes.append(
                    "tolerated" if status == "failed" and step.continue_on_failure else status
                )
        outcome_counts = Counter(outcomes)
        failed_count = outcome_counts["failed"] + outcome_counts["tolerated"]
        success_count, skipped_count = outcome_counts["success"], outcome_counts["skipped"]
        recap = f"STEPS ok={success_count} failed={failed_count} skipped={skipped_count}"
        await jobs.outputs.append_line(job_id, recap)
        return "failed" if outcome_counts["failed"] else "warning" if failed_count else "success"

    def _is_skipped(self, step: JobStep, outcomes: list[str]) -> bool:
        if not step.should_run(self.job_input.payload.extravars):
            return True
        return "failed" in outcomes and not step.always

    async def _run_as_child(self, step: JobStep) -> JobStatus:
        jobs, parent_id = self.forms.jobs, self.job["_id"]
        # A step whose call was held for an approval already has its job.
        child = await jobs.records.find_one({"parent_id": parent_id, "status": "running"}, ["_id"])
        child_id = child["_id"] if child else await self._create_child(step)
        status = await self._run_step(step, [child_id, parent_id])
        await jobs.end_job(child_id, status)
        return status

    async def _create_child(self, step: JobStep) -> int:
        jobs, parent_id, payload = self.forms.jobs, self.job["_id"], self.job_input.payload
        await jobs.update_job(parent_id, {}, step=step.name)
        await jobs.outputs.append_line(parent_id, f"STEP [{step.name}]")
        child = await jobs.create_document()
        for name in _INHERITED_FIELDS:
            if name in self.job:
                child[name] = self.job[name]
        child |= {"parent_id": parent_id, "step": step.name, "job_type": step.type}
        child |= {"target": step.target, "notifications": step.notifications.to_document()}
        added_vars = self.job_input.added_vars | {"__jobid__": child["_id"]}
        child["shown"] = serialize_masked_payload(
            step.select_extravars(payload.redacted) | added_vars, payload.credentials
        )
        await jobs.insert_job(child)
        jobs.publish_event(child, "launch")
        return child["_id"]

    async def _run_step(self, step: JobStep, job_ids: list[int]) -> JobStatus:
        forms = self.forms
        step_context = StepContext(
            forms, self.run_context, self.job, self.job_input, step, job_ids[0]
        )
        step_context.credentials = await self._load_credentials(step_context.credential_names)
        secrets = [
            *self.job_input.payload.secrets,
            *(credential.password for credential in step_context.credentials.values()),
        ]
        max_chars = forms.settings.max_job_output_chars
        async with JobOutputWriter(forms.jobs.outputs, job_ids, secrets, max_chars) as output:
            try:
                return "success" if await _RUNNERS[step.type](step_context, output) else "failed"
            except (ServiceError, EgressError) as error:
                await output.write(f"ERROR: {error.message}\n")
                return "failed"

    async def _load_credentials(self, names: list[str]) -> dict[str, Credential]:
        credentials = {name: await self.forms.accounts.find_credential(name) for name in names}
        return {name: credential for name, credential in credentials.items() if credential}
