"""The steps of one run. A step's outcome is saved before any dependent step starts."""

import asyncio
import time
from functools import partial
from typing import Any, NamedTuple

from sidelane_contracts.calls import ToolResult
from sidelane_contracts.composite_tools import WorkflowInput
from sidelane_core.errors import ServiceError
from sidelane_runs import RunContext, RunFailedError, is_transient
from sidelane_runs.tool_calls import invoke_at_most_once
from sidelane_scheduler.workflows.retries import can_retry
from sidelane_scheduler.workflows.size_limits import MAX_RESULT_BYTES, check_size, get_json_size
from sidelane_tools.approvals.errors import get_pending_approval_id
from sidelane_tools.composite_tools import check_compatibility
from sidelane_tools.results import mask_variables
from sidelane_validation.composite.workflow import (
    CompiledStep,
    Step,
    Workflow,
    resolve_step_references,
)
from sidelane_validation.templates import ABSENT, TemplateValues, render_json

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 10


class StepOutcome(NamedTuple):
    status: str
    # The result; for a failed step, the tool's error text.
    value: Any = None
    code: str | None = None
    message: str | None = None
    headers: dict[str, str] | None = None

    def build_view(self) -> dict[str, Any]:
        error = {"error": {"code": self.code, "message": self.message}} if self.code else {}
        return {"status": self.status, **error}


def _get_view_path(step_id: str) -> str:
    return f"steps.{step_id}"


class StepRunner:
    def __init__(self, context: RunContext[WorkflowInput], workflow: Workflow) -> None:
        self._context = context
        self._workflow = workflow
        self._outcomes: dict[str, StepOutcome] = {}
        self._results: dict[str, Any] = {}
        self._headers: dict[str, dict[str, str]] = {}
        self._failed_step_id: str | None = None
        self._unsaved_ids: list[str] = []
        # The approval that each held step waits for, by step id.
        self.approval_ids: dict[str, str] = {}
        for step_id in workflow.compiled.steps:
            if saved := context.progress.get(f"end:{step_id}"):
                self._record_outcome(step_id, StepOutcome(*saved))
        self._result_bytes = get_json_size(self._results)

    async def run_step(self, step_id: str) -> None:
        """Run `step_id`. After a failure, only a step that a crash interrupted is resumed."""
        if step_id in self._outcomes or (
            self._failed_step_id and f"call:{step_id}:0" not in self._context.progress
        ):
            return
        try:
            outcome = await self._execute_step(self._workflow.compiled.steps[step_id])
        except ServiceError as service_error:
            if is_transient(service_error):
                raise
            if approval_id := get_pending_approval_id(service_error):
                self.approval_ids[step_id] = approval_id
                view = {"status": "awaiting_approval", "approval_id": approval_id}
                await self._context.save_progress({}, {_get_view_path(step_id): view})
                return
            outcome = _build_error_outcome(service_error)
        self._record_outcome(step_id, outcome)
        self._unsaved_ids.append(step_id)

    async def save_outcomes(self) -> None:
        """Save the outcomes that were not saved with a later step's checkpoint."""
        progress, public_fields = self._get_unsaved_outcomes()
        if progress:
            await self._context.save_progress(progress, public_fields)

    async def finalize_steps(self, status: str) -> None:
        """Set `status` in the run's view for each step that has not ended."""
        steps = self._workflow.compiled.steps
        unfinished = {
            _get_view_path(step_id): {"status": status}
            for step_id in steps
            if step_id not in self._outcomes
        }
        if public_fields := self._get_unsaved_outcomes()[1] | unfinished:
            await self._context.update_public_fields(public_fields)

    def get_failure(self) -> tuple[str, str, Any] | None:
        if self._failed_step_id is None:
            return None
        outcome = self._outcomes[self._failed_step_id]
        return str(outcome.code), f"Step {self._failed_step_id}: {outcome.message}", outcome.value

    def render_output(self) -> Any:
        template = self._workflow.compiled.output
        if template is None:
            return {
                step_id: self._results.get(step_id) for step_id in self._workflow.compiled.steps
            }
        referenced_values = resolve_step_references(template, self._results, self._headers)
        try:
            values = self._build_template_values(
                {n: None if v is ABSENT else v for n, v in referenced_values.items()}
            )
            check_size(template, values, "The output")
        except ServiceError as service_error:
            raise RunFailedError(service_error.code, service_error.message) from None
        output = render_json(template, values)
        return None if output is ABSENT else output

    def _get_unsaved_outcomes(self) -> tuple[dict[str, object], dict[str, object]]:
        """Return the progress entries and public fields of outcomes that may be unsaved."""
        self._unsaved_ids = [
            step_id
            for step_id in self._unsaved_ids
            if f"end:{step_id}" not in self._context.progress
        ]
        outcomes = [(step_id, self._outcomes[step_id]) for step_id in self._unsaved_ids]
        return {f"end:{i}": outcome for i, outcome in outcomes}, {
            _get_view_path(i): outcome.build_view() for i, outcome in outcomes
        }

    def _record_outcome(self, step_id: str, outcome: StepOutcome) -> None:
        self._outcomes[step_id] = outcome
        if outcome.status == "completed":
            self._results[step_id] = outcome.value
            self._headers[step_id] = outcome.headers or {}
        elif outcome.status == "failed":
            self._failed_step_id = self._failed_step_id or step_id

    def _build_template_values(self, results: dict[str, Any]) -> TemplateValues:
        # A name may have become secret since the run started.
        context, workflow = self._context, self._workflow
        snapshot = context.runs.tools.catalog.get_snapshot(context.run.org)
        snapshot.get_or_compute(
            context.input.declaration, lambda: check_compatibility(snapshot, workflow)
        )
        return workflow.build_template_values(context.variables, context.input.input | results)

    async def _execute_step(self, compiled: CompiledStep) -> StepOutcome:
        if not compiled.needs <= self._results.keys():
            return StepOutcome("skipped")
        values = self._build_template_values(
            resolve_step_references(compiled.condition, self._results, self._headers)
        )
        check_size(compiled.condition, values, "Its condition")
        if not compiled.should_run(values):
            return StepOutcome("skipped")
        referenced_values = resolve_step_references(
            compiled.arguments, self._results, self._headers
        )
        for name, value in referenced_values.items():
            # Omitting the argument could widen the effect of the call.
            if value is ABSENT:
                return StepOutcome(
                    "failed", None, "reference_missing", f"{name} resolves to no value."
                )
        values = self._build_template_values(referenced_values)
        check_size(compiled.arguments, values, "Its arguments")
        return await self._call_with_retries(compiled.step, render_json(compiled.arguments, values))

    async def _call_with_retries(self, step: Step, arguments: dict[str, Any]) -> StepOutcome:
        context, retry_count_key = self._context, f"tries:{step.id}"
        retry_at_key = f"retry_at:{step.id}"
        while True:
            # The time is saved, so that a worker that resumes the run waits too.
            if retry_at := context.progress.get(retry_at_key):
                await asyncio.sleep(retry_at - time.time())
            retry_count: int = context.progress.get(retry_count_key, 0)
            checkpoint_key, (progress, public_fields) = (
                f"call:{step.id}:{retry_count}",
                self._get_unsaved_outcomes(),
            )
            public_fields[_get_view_path(step.id)] = {"status": "running"}
            result = await invoke_at_most_once(
                context,
                checkpoint_key,
                step.tool,
                arguments,
                declared=True,
                step=step.id,
                progress=progress,
                public_fields=public_fields,
            )
            if result.error is None:
                return self._build_success_outcome(result)
            # The step's tool does not know the workflow's defaults, and the error is stored.
            masked_result = await mask_variables(
                result, context.variables, self._workflow.compiled.compiler.build_requirements()
            )
            build_failure = partial(StepOutcome, "failed", masked_result.get_text(), result.error)
            if retry_count >= step.retries:
                return build_failure(f"{step.tool} failed.")
            if not can_retry(context.runs.tools.catalog, context.run.org, step.tool, result.error):
                return build_failure(
                    f"{step.tool} failed. It may have had effects, so it is not retried."
                )
            if (retry_after := result.retry_after or 0) > self._workflow.timeout_seconds:
                return build_failure(
                    f"{step.tool} failed. Its Retry-After exceeds the workflow's timeout_seconds."
                )
            backoff = min(_INITIAL_BACKOFF_SECONDS * 2**retry_count, _MAX_BACKOFF_SECONDS)
            retry_at = time.time() + max(backoff, retry_after)
            await context.save_progress({retry_count_key: retry_count + 1, retry_at_key: retry_at})

    def _build_success_outcome(self, result: ToolResult) -> StepOutcome:
        self._result_bytes += len(result.structured or result.content)
        self._result_bytes += sum(map(len, (result.headers or {}).values()))
        if self._result_bytes > MAX_RESULT_BYTES:
            message = f"Its tool ran, but the run's results would exceed {MAX_RESULT_BYTES} bytes."
            return StepOutcome("failed", None, "too_large", message)
        return StepOutcome("completed", result.get_value(), headers=result.headers)


def _build_error_outcome(service_error: ServiceError) -> StepOutcome:
    code: str = service_error.code
    if code == "variable_missing":
        code += ":" + str(service_error.field).partition(".")[2]
    return StepOutcome("failed", None, code, service_error.summary)
