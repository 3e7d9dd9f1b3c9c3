"""Stored data of every kind, as the base for migrations. Its keys are for tests only.

`python -m tests.system.security.dump` regenerates it.
"""

import base64
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from bson import json_util

from tests.harness.api import create_connector
from tests.harness.jobs import wait_for_job
from tests.harness.polling import wait_until
from tests.harness.runs import submit_run, wait_for_run
from tests.harness.seeded_stack import VALUES, open_seeded_stack
from tests.harness.servers import start_servers

DUMP_FILE = Path(__file__).with_name("dump.jsonl")
KEYS = {
    "SIDELANE_ADMIN_KEY": "fake-admin-key-for-the-dump",
    "SIDELANE_ENCRYPTION_KEYS": base64.b64encode(b"fake-encryption-key-for-the-dump").decode(),
}
# Placeholder for the mock's address, which differs on each run.
_MOCK = "MOCK-ADDRESS"
_LARGE = "x" * 33_000


def seed_remaining_data(seeded_stack):
    """Add the data that the seeded stack lacks: a large run, a turn and a launch to retry,
    a payload preview, sign-ins, and a queued run."""
    stack, admin = seeded_stack.stack, seeded_stack.stack.create_client()
    seeded_stack.mock.on("/large", lambda _: _LARGE)
    create_connector(admin, seeded_stack.mock.url + "/large", "large")
    large = wait_for_run(admin, submit_run(admin, "api__large"))
    wait_until(lambda: admin.get(f"/traces/{large['trace_id']}").status_code == 200)
    turn = {"model": "t", "input": "Go.", "tools": [{"type": "tool", "name": "api__t"}]}
    sdk_headers = {"x-stainless-retry-count": "0"}
    admin.post("/responses", json=turn | {"tool_variables": VALUES}, headers=sdk_headers)
    admin.post("/auth/links").raise_for_status()
    admin.post("/auth/session", json={"key": "wrong"}, headers={"x-sidelane-console": "1"})
    launch = {"form": "t", "tool_variables": VALUES}
    admin.post("/api/v2/tools/resolve_field", json=launch).raise_for_status()
    job = admin.post("/api/v2/tools/launch_job", json=launch, headers={"Idempotency-Key": "once"})
    wait_for_job(admin, job.json()["id"])
    stack.stop("scheduler")
    queued_run = submit_run(admin, "api__t", None, VALUES, key="once")
    wait_until(lambda: stack.db.usage.find_one())
    return seeded_stack.ids | {"large": large["id"], "waiting": queued_run["id"]}


def list_documents(db):
    return [
        (name, document)
        for name in sorted(db.list_collection_names())
        for document in db[name].find()
    ]


def write_dump():
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        (directory / "servers").mkdir()
        with (
            start_servers(directory / "servers") as servers,
            open_seeded_stack(servers, directory, KEYS) as world,
        ):
            head = {"ids": seed_remaining_data(world), "written_at": datetime.now(UTC)}
            text = "".join(
                json_util.dumps(x) + "\n" for x in (head, *list_documents(world.stack.db))
            )
            DUMP_FILE.write_text(text.replace(f"127.0.0.1:{world.mock.port}", _MOCK))


def load_dump(db, mock):
    """Insert the dump into `db`, with timestamps shifted so nothing expires. Return its ids."""
    text = DUMP_FILE.read_text().replace(_MOCK, f"127.0.0.1:{mock.port}")
    head, *rows = map(json_util.loads, text.splitlines())
    age = datetime.now(UTC) - head["written_at"].replace(tzinfo=UTC)
    for name, document in rows:
        times = {k: v + age for k, v in document.items() if isinstance(v, datetime)}
        db[name].insert_one(document | times)
    return head["ids"]


if __name__ == "__main__":
    write_dump()
