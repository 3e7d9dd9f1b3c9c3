"""Input requests of a suspended run, and their responses, which are stored encrypted."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runs.encryption import get_encryption_context
from sidelane_runs.models import RunRecord
from sidelane_runs.run_client import RunClient

# The public field with the unanswered requests, by a key that the run never reuses.
INPUT_REQUESTS_FIELD = "input_requests"
_REQUEST_KEY = re.compile(r"\d+\.")
_SUSPENSION_TIMEOUT_SECONDS = 3


def format_request_key(round_number: int, upstream_key: str) -> str:
    return f"{round_number}.{upstream_key}"


def format_response_name(key: str) -> str:
    """Return the name of the progress entry that stores the response to the request `key`."""
    return f"input_response.{key}"


def get_input_requests(run: RunRecord) -> dict[str, Any]:
    requests: dict[str, Any] = from_json(run.public_fields.get(INPUT_REQUESTS_FIELD, b"{}"))
    return requests


async def seal_entries(
    runs: RunClient, run: RunRecord, entries: Mapping[str, object]
) -> dict[str, str]:
    secrets = {name: Secret(to_json(value).decode()) for name, value in entries.items()}
    return await runs.runtime.vault.seal_secrets(run.org, get_encryption_context(run.id), secrets)


async def open_entries(
    runs: RunClient, run: RunRecord, sealed: Mapping[str, str]
) -> dict[str, Any]:
    opened = await runs.runtime.vault.open_secrets(run.org, get_encryption_context(run.id), sealed)
    return {name: from_json(secret.reveal()) for name, secret in opened.items()}


async def submit_responses(runs: RunClient, run: RunRecord, responses: Mapping[str, Any]) -> None:
    """Resume `run` with those `responses` whose requests are unanswered. Others are ignored."""

    async def wait_until_suspended() -> RunRecord:
        return await runs.wait_for_run(run, _SUSPENSION_TIMEOUT_SECONDS, until_suspended=True)

    # A concurrent update may have resumed the run, which then suspends with fewer requests.
    for _ in range(3):
        if any(_REQUEST_KEY.match(key) for key in responses):
            run = await wait_until_suspended()
        requests = get_input_requests(run)
        entries = {
            format_response_name(key): responses[key] for key in requests if key in responses
        }
        if not entries:
            return
        if await runs.resume_run(run, await seal_entries(runs, run, entries)):
            if len(entries) < len(requests):
                # So that the client's next read shows the remaining requests.
                await wait_until_suspended()
            return
    raise ServiceError("unavailable", "The task is handling other responses.", retry_after=1)
