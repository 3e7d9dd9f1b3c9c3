"""Data stored by an earlier release still loads, and new documents record their format version."""

import re
from pathlib import Path

from pymongo import MongoClient

from tests.harness.api import call_tool_ok
from tests.harness.fakes.model import extract_tool_results
from tests.harness.forms import make_unique_name
from tests.harness.runs import wait_for_run
from tests.harness.seeded_stack import (
    PRIVATE,
    STORED_SECRET,
    TOOLS,
    VALUES,
    SeededStack,
    build_isolated_environment,
    open_seeded_stack,
    start_mock,
)
from tests.system.security import dump

PAGE = Path(__file__).parents[3] / "docs/reference/storage.md"
# `/events` never ends. The others are entries of collections that are newer than the dump.
UNREAD_PATHS = (
    "/events",
    "/issuers/",
    "/policies/",
    "/oauth_clients/",
    "/connections/",
    "/approvals/",
)


def test_every_stored_document_has_the_format_that_the_docs_give(servers, tmp_path):
    with open_seeded_stack(servers, tmp_path) as world:
        dump.seed_remaining_data(world)
        stored_formats = {
            (name, document.get("format")) for name, document in dump.list_documents(world.stack.db)
        }
    documented_formats = re.findall(r"^\| `(\w+)` \| (\d+) \|", PAGE.read_text(), re.MULTILINE)
    # These need a feature that the seeded stack does not use; their own tests write them.
    unseeded = {
        "approvals",
        "budget_counters",
        "continuations",
        "connection_attempts",
        "connections",
        "mcp_subscriptions",
        "oauth_registrations",
        "response_parts",
        "untrusted_marks",
    }
    assert stored_formats == {
        (name, int(n)) for name, n in documented_formats if name not in unseeded
    }


def test_the_dump_still_opens(servers, start_stack, tmp_path):
    url = servers.database_url(make_unique_name("dump"))
    with start_mock() as model, MongoClient(url) as mongo:
        ids = dump.load_dump(mongo.get_default_database(), model.server)
        env = (
            build_isolated_environment(tmp_path, model.server)
            | dump.KEYS
            | {"SIDELANE_MONGO_URL": url}
        )
        world = SeededStack(start_stack(env=env), model, ids)
        admin = world.stack.create_client()

        assert wait_for_run(admin, {"id": ids["waiting"]})["status"] == "completed"
        assert wait_for_run(admin, admin.post("/schedules/t/runs").json())["status"] == "completed"
        request_headers = [
            request.headers for request in world.mock.requests if request.path == "/api"
        ]
        decrypted = [(headers["X-Token"], headers["Authorization"]) for headers in request_headers]
        assert decrypted == [(VALUES["token"], f"Bearer {STORED_SECRET}")] * 2
        for tool, arguments in TOOLS.items():
            assert not call_tool_ok(admin, tool, arguments, VALUES)["is_error"], tool

        for path, methods in admin.get("/openapi.json").json()["paths"].items():
            if "security" in methods.get("get", {}) and not path.startswith(UNREAD_PATHS):
                response = admin.get(path.format(**world.get_path_values(path)))
                assert response.status_code == 200, (path, response.text)
        assert "x" * 33_000 in admin.get(f"/runs/{ids['large']}").text
        assert PRIVATE in admin.get(f"/api/v2/stored-jobs/{ids['stored-jobs']}").text
        turn = {"model": "t", "input": "More.", "previous_response_id": ids["responses"]}
        admin.post("/responses", json=turn).raise_for_status()
        assert "[secret]" in extract_tool_results(world.mock.requests[-1].json())[0]
