"""Runs the demo's steps around the start of the local stack."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import httpx

from sidelane_cli.demo.context import DemoContext, DemoSetup
from sidelane_cli.demo.sample_api import run_sample_api
from sidelane_cli.demo.steps import approvals, end_users, forms, jobs, orders, search, turn
from sidelane_cli.errors import CommandError
from sidelane_cli.local.stack import LocalStack, run_local_stack


class DemoStep(NamedTuple):
    # Runs once the stack is ready. It must also succeed on the data of an earlier demo.
    run: Callable[[DemoContext], None]
    # Runs before the stack starts, to add settings and routes of the sample API.
    prepare: Callable[[DemoSetup], None] | None = None


STEPS = (
    DemoStep(orders.run_step, orders.prepare_step),
    DemoStep(end_users.run_step, end_users.prepare_step),
    DemoStep(search.run_step, search.prepare_step),
    DemoStep(turn.run_step, turn.prepare_step),
    DemoStep(approvals.run_step, approvals.prepare_step),
    DemoStep(forms.run_step, forms.prepare_step),
    DemoStep(jobs.run_step),
)


@contextlib.contextmanager
def run_demo_stack(directory: Path, port: int, env: Mapping[str, str]) -> Iterator[LocalStack]:
    """Start the local stack, run the demo steps, and yield the stack."""
    with run_sample_api() as sample:
        # INFO logs would be interleaved with the demo's output.
        setup = DemoSetup(sample, {"SIDELANE_LOG_LEVEL": "WARNING", **env}, directory)
        allowed = filter(None, [env.get("SIDELANE_EGRESS_ALLOW"), sample.address])
        setup.env["SIDELANE_EGRESS_ALLOW"] = ",".join(allowed)
        for step in STEPS:
            if step.prepare:
                step.prepare(setup)
        with run_local_stack(directory, port, setup.env) as stack:
            headers = {"Authorization": f"Bearer {stack.key}"}
            api = httpx.Client(base_url=stack.url, headers=headers, timeout=60, trust_env=False)
            context = DemoContext(sample, api, stack.suggestions)
            try:
                for step in STEPS:
                    step.run(context)
            except httpx.TransportError as error:
                raise CommandError("The gateway stopped responding during the demo.") from error
            finally:
                api.close()
            yield stack
