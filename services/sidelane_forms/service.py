"""Starts the forms service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sidelane_contracts.broadcasts import JOB_REQUEST_ENDED
from sidelane_egress import EgressClient, EgressSettings
from sidelane_forms.accounts import Accounts
from sidelane_forms.context import FormsService
from sidelane_forms.definitions.directory import FormsDirectory
from sidelane_forms.engine.engine import Engine
from sidelane_forms.expressions.sandbox import Sandbox
from sidelane_forms.handlers import register_handlers
from sidelane_forms.jobs import idempotency, previews, sequences, stored_jobs
from sidelane_forms.jobs.repository import JobRepository
from sidelane_forms.jobs.uploads import UploadStore
from sidelane_forms.jobs.worker import start_job_worker
from sidelane_forms.lookups.default import DefaultLookups
from sidelane_forms.settings import FormsSettings
from sidelane_runs import RunClient
from sidelane_runtime.change_notifier import ChangeNotifier
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.settings import load_settings
from sidelane_tools.pipeline import ToolPipeline


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings = load_settings(FormsSettings)
    async with AsyncExitStack() as stack:
        egress = await stack.enter_async_context(EgressClient(load_settings(EgressSettings)))
        sandbox = Sandbox(cpu_seconds=settings.forms_expression_seconds)
        stack.push_async_callback(sandbox.close)
        accounts = Accounts(runtime)
        await accounts.watch_records()
        engine = Engine(
            sandbox, DefaultLookups(egress, accounts.find_credential, settings.readable_directories)
        )
        runs = await RunClient.start(runtime, await ToolPipeline.start(runtime))
        jobs, uploads = JobRepository(runtime), UploadStore(runtime)
        await asyncio.gather(
            jobs.create_indexes(),
            uploads.create_indexes(),
            stored_jobs.create_indexes(runtime.store),
            sequences.create_indexes(runtime.store),
            previews.create_indexes(runtime.store),
            idempotency.create_indexes(runtime.store),
        )
        forms_directory = FormsDirectory(settings.forms_dir)
        notifier = await ChangeNotifier.start(runtime.bus, JOB_REQUEST_ENDED)
        forms = FormsService(
            runtime,
            settings,
            egress,
            forms_directory,
            accounts,
            engine,
            runs,
            jobs,
            uploads,
            notifier,
        )
        # Load eagerly, so that invalid form files are logged at startup.
        runtime.tasks.spawn(forms.directory.get_definitions())
        await register_handlers(forms)
        await start_job_worker(forms)
        forms.jobs.start_migrations()
        uploads.start_migrations()
        stored_jobs.start_stored_job_migration(runtime)
        yield
