"""Arguments, results, conversations and job output are stored only as ciphertext."""

import re

import pytest
from pymongo import MongoClient

from sidelane_cli.local.services import generate_encryption_key
from sidelane_runtime.encryption.cipher import is_ciphertext
from tests.harness.api import assert_rejected, create_connector, post_call
from tests.harness.approvals import TOOL, VARIABLES, ApprovalScenario
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import extract_tool_results
from tests.harness.forms import call_form_tool, make_unique_name
from tests.harness.jobs import wait_for_job
from tests.harness.polling import wait_until
from tests.harness.runs import submit_run, wait_for_run
from tests.harness.seeded_stack import (
    PRIVATE,
    VALUES,
    build_isolated_environment,
    open_seeded_stack,
    start_mock,
)
from tests.system.mcp.test_tasks import create_task
from tests.system.security import dump

COLLECTIONS = (
    *("runs", "run_parts", "schedules", "responses", "response_parts"),
    *("jobs", "job_output", "stored_jobs", "uploads", "upload_parts"),
)
TURN = {"model": "t", "tools": [{"type": "tool", "name": "api__t"}], "tool_variables": VALUES}


@pytest.fixture(scope="module")
def world(servers, tmp_path_factory):
    with open_seeded_stack(servers, tmp_path_factory.mktemp("encryption")) as seeded_stack:
        yield seeded_stack


@pytest.fixture
def admin(world):
    return world.stack.create_client()


@pytest.fixture
def canaries(world, leaks):
    """Yield an argument, and the result of `api__t`. Afterwards, search for both."""
    argument, result = leaks.create_canary("argument"), leaks.create_canary("result")
    world.mock.on("/api", lambda _: {"found": result})
    yield argument, result
    leaks.assert_no_leaks(world.stack)


@pytest.mark.parametrize("padding", ["", "x" * 40_000], ids=["inline", "chunked"])
def test_direct_and_background_calls(world, admin, canaries, padding):
    argument, result = canaries
    create_connector(
        admin,
        world.mock.url + "/api",
        name := make_unique_name("post"),
        parameters={"type": "object", "properties": {"note": {}}},
        request={"method": "POST"},
    )
    world.mock.on("/api", lambda _: {"found": result + padding})
    tool, arguments = f"api__{name}", {"note": argument + padding}

    for _ in range(2):
        assert result in post_call(admin, tool, arguments, headers={"Idempotency-Key": name}).text
    run = wait_for_run(admin, submit_run(admin, tool, arguments))

    assert run["result"]["structured_content"] == {"found": result + padding}
    assert world.mock.requests[-1].json() == arguments
    assert (result in admin.get("/runs").text) == (not padding)


def test_workflow(admin, canaries):
    argument, result = canaries
    steps = [{"id": name, "tool": "api__t", "arguments": {"note": "{note}"}} for name in "ab"]
    parameters = {"type": "object", "properties": {"note": {"type": "string"}}}
    create_record(admin, "workflows", name="twice", steps=steps, parameters=parameters)

    run = wait_for_run(admin, submit_run(admin, "workflow__twice", {"note": argument}, VALUES))

    assert run["status"] == "completed" and result in str(run)


@pytest.mark.parametrize(
    "options", [{}, {"background": True, "stream": True}], ids=["direct", "background-stream"]
)
def test_turn(world, admin, canaries, options):
    argument, result = canaries
    text = admin.post("/responses", json=TURN | options | {"input": argument}).text
    assert result in text
    response_id = re.search(r"resp_\w+", text)[0]

    admin.post(
        "/responses", json={"model": "t", "input": "More.", "previous_response_id": response_id}
    ).raise_for_status()

    assert argument in str(world.mock.requests[-1].json())


def test_mcp_task(admin, canaries):
    argument, result = canaries
    create_record(admin, "toolsets", name="tasks", tools=["api__t"], task_tools=["*"])

    task_id = create_task(admin, toolset="tasks", arguments={"note": argument}, variables=VALUES)

    assert result in str(wait_for_run(admin, {"id": task_id}))


def test_run_that_awaits_an_approval(world, canaries):
    argument, result = canaries
    scenario = ApprovalScenario(world.stack, world.stack.create_organization_client(), world.mock)
    world.mock.on("/refund", lambda _: {"found": result})

    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, {"note": argument}, VARIABLES))
    scenario.approve(run["approval_ids"][0])

    assert result in str(wait_for_run(scenario.app, run))


def test_job_input_and_output(admin, canaries):
    argument, result = canaries
    launch = {"formName": "t", "rawFormData": {"note": argument}, "tool_variables": VALUES}

    response = admin.post("/api/v2/job", json=launch, headers={"Idempotency-Key": "job"})
    job = wait_for_job(admin, response.json()["id"])

    assert result in job["output"] and argument in str(job["extravars"])


def test_schedule(admin, canaries):
    argument, result = canaries
    request = {"tool": "api__t", "arguments": {"note": argument}, "tool_variables": VALUES}
    create_record(admin, "schedules", name="noted", cron="0 0 29 2 *", request=request)

    edited = admin.patch("/schedules/noted", json={"enabled": False}).json()

    assert edited["request"]["arguments"] == {"note": argument}
    assert result in str(wait_for_run(admin, admin.post("/schedules/noted/runs").json()))


def test_stored_job_and_upload(admin, canaries):
    argument, _ = canaries
    stored = call_form_tool(admin, "store_job", form="t", name="usual", values={"note": argument})
    path = f"/api/v2/stored-jobs/{stored['id']}"

    upload = admin.post("/api/v2/job/upload", files={"file": (argument, argument.encode())})
    admin.put(path, json={"name": "renamed"}).raise_for_status()

    assert upload.json()["originalname"] == argument
    assert argument in admin.get(path).json()["form_data"]


def test_ciphertext_is_bound_to_its_document(world, admin):
    source, target = (wait_for_run(admin, submit_run(admin, variables=VALUES)) for _ in range(2))
    runs = world.stack.db.runs
    original = runs.find_one(target["id"])
    runs.update_one(original, {"$set": {"result": runs.find_one(source["id"])["result"]}})

    assert admin.get(f"/runs/{target['id']}").status_code == 500
    runs.replace_one({"_id": target["id"]}, original)


def test_cached_key_needs_no_vault_and_a_missing_one_stores_nothing(world, admin):
    stack, turn = world.stack, {"model": "t", "input": "Hello."}
    other = stack.create_organization_client()
    create_connector(other, world.mock.url)
    admin.post("/responses", json=turn).raise_for_status()
    stack.stop("vault")
    try:
        response = admin.post("/responses", json=turn).json()
        assert is_ciphertext(stack.db.responses.find_one(response["id"])["data"])
        assert_rejected(other.post("/tools/api__t/call", json={"background": True}), 503)
        assert other.get("/runs").json()["data"] == []
    finally:
        stack.start("vault")


def test_deleting_an_organization_destroys_only_its_key(world, admin):
    api, keys = world.stack.create_organization_client(), world.stack.db.organization_keys
    create_connector(api, world.mock.url)
    wait_for_run(api, submit_run(api))
    query = {"org": api.organization["name"]}
    assert keys.count_documents(query) == 1

    admin.delete(f"/organizations/{api.organization['name']}").raise_for_status()

    wait_until(lambda: not keys.find_one(query))
    assert keys.find_one({"org": "default"})


def test_plaintext_of_the_dump_is_migrated_after_the_delay(servers, start_stack, tmp_path):
    url = servers.database_url(make_unique_name("dump"))
    with start_mock() as model, MongoClient(url) as mongo:
        db = mongo.get_default_database()
        ids = dump.load_dump(db, model.server)
        env = build_isolated_environment(tmp_path, model.server) | dump.KEYS
        stack = start_stack(env=env | {"SIDELANE_MONGO_URL": url})
        admin = stack.create_client()

        # Replicas of the earlier release may still run, so new documents are still plaintext.
        wait_for_run(admin, {"id": ids["waiting"]})
        streamed_turn = TURN | {"input": "Go.", "background": True, "stream": True}
        admin.post("/responses", json=streamed_turn).raise_for_status()
        streamed_id = db.response_parts.find_one()["_id"].split("/")[0]
        wait_for_run(admin, {"id": streamed_id})
        assert {value for name in COLLECTIONS for value in db[name].distinct("format")} == {1}
        paths = [
            *(f"/runs/{ids[name]}" for name in ("runs", "large", "waiting")),
            f"/responses/{ids['responses']}",
            f"/responses/{streamed_id}?stream=true",
            f"/api/v2/job/{ids['job']}",
            f"/api/v2/stored-jobs/{ids['stored-jobs']}",
            "/schedules",
        ]
        expected = [admin.get(path).raise_for_status().text for path in paths]

        stack.stop("vault")
        stack.start("vault", {"SIDELANE_ENCRYPTION_DELAY_SECONDS": "0"})
        wait_until(
            lambda: not any(db[name].find_one({"format": 1}) for name in COLLECTIONS), timeout=60
        )

        # A schedule and a stored job have `PRIVATE` as their name, which is not encrypted.
        projections = {"schedules": {"name": False}, "stored_jobs": {"name": False}}
        stored = b"".join(
            batch
            for name in COLLECTIONS
            for batch in db[name].find_raw_batches({}, projections.get(name))
        )
        assert all(map(is_ciphertext, (chunk["data"] for chunk in db.upload_parts.find())))
        assert "schedules/t" in assert_rejected(admin.delete("/api_connectors/t"), 409)[1]
        assert not [text for text in (PRIVATE, "heard", "x" * 100) if text.encode() in stored]
        assert [admin.get(path).text for path in paths] == expected

        # After a rotation, restarted services open the documents without the old root key.
        new_key, old_key = generate_encryption_key(), dump.KEYS["SIDELANE_ENCRYPTION_KEYS"]
        stack.stop("vault")
        stack.start("vault", {"SIDELANE_ENCRYPTION_KEYS": f"{new_key},{old_key}"})
        admin.post("/vault/rotate").raise_for_status()
        stack.stop("vault")
        stack.start("vault", {"SIDELANE_ENCRYPTION_KEYS": new_key})
        stack.stop("turns")
        stack.start("turns")
        turn = {"model": "t", "input": "More.", "previous_response_id": ids["responses"]}
        admin.post("/responses", json=turn).raise_for_status()
        assert "[secret]" in extract_tool_results(model.server.requests[-1].json())[0]
        assert set(db.organization_keys.distinct("_id")) == {"default/1", "default/2"}
