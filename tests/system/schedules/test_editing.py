from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.harness.api import (
    SECRET,
    VALUES,
    assert_created,
    assert_rejected,
    build_object_schema,
    build_orders_connector,
    create_connector,
    create_key_client,
)
from tests.harness.runs import assert_accepted, wait_for_run

REQUEST = {"tool": "api__orders", "arguments": {"status": "open"}, "tool_variables": VALUES}
NIGHTLY = {"name": "nightly", "cron": "30 2 * * *", "request": REQUEST}
PATH = "/schedules/nightly"
IS_SET = {"has_value": True}


@pytest.fixture
def nightly(api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    return assert_created(api.post("/schedules", json=NIGHTLY))


def patch_schedule(api, body):
    response = api.patch(PATH, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def run_now(api):
    return wait_for_run(api, assert_accepted(api.post(f"{PATH}/runs")))


def test_schedule_view_lists_secrets_by_name(api, nightly):
    assert nightly["request"] == REQUEST | {"tool_variables": {"account_id": "A-10442"}}
    assert nightly["tool_variable_secrets"] == {"customer_token": IS_SET}
    assert (nightly["timezone"], nightly["enabled"], nightly["version"]) == ("UTC", True, 1)
    assert nightly["next_run_at"].endswith("T02:30:00Z")
    assert api.get(PATH).json() == api.get(f"/schedules/{nightly['id']}").json() == nightly
    assert api.get("/schedules").json() == {"data": [nightly], "next_cursor": None}


def test_an_update_keeps_replaces_or_removes_a_secret(api, upstream, nightly):
    def run_and_get_values():
        assert run_now(api)["status"] == "completed"
        request = upstream.requests[-1]
        return request.path.split("/")[3], request.headers["Authorization"].split()[1]

    patch_schedule(api, nightly)
    assert run_and_get_values() == tuple(VALUES.values())
    patch_schedule(api, {"request": REQUEST | {"tool_variables": {"account_id": "B"}}})
    assert run_and_get_values() == ("B", VALUES["customer_token"])
    patch_schedule(api, {"tool_variable_secrets": {"customer_token": "the-second-token"}})
    assert run_and_get_values() == ("B", "the-second-token")

    without_token = {"account_id": "B", "customer_token": None}
    view = patch_schedule(api, {"request": REQUEST | {"tool_variables": without_token}})
    assert view["tool_variable_secrets"] == {}
    assert run_now(api)["error"]["message"] == "api__orders requires customer_token."


def test_newly_secret_and_previously_secret_names_are_hidden(api, upstream, nightly):
    headers, declared = {"X-A": "{@account_id}"}, build_object_schema(account_id=SECRET)
    create_connector(api, upstream.url, request={"headers": headers}, call_variables=declared)
    without_variables = {"http_url": upstream.url, "request": None, "call_variables": None}
    assert api.patch("/api_connectors/orders", json=without_variables).status_code == 200
    for view in api.get(PATH).json(), patch_schedule(api, {"enabled": False}):
        assert view["request"]["tool_variables"] == {}
        assert view["tool_variable_secrets"] == dict.fromkeys(VALUES, IS_SET)


def test_pausing_and_rescheduling_change_next_run_at(api, nightly):
    assert patch_schedule(api, {"enabled": False})["next_run_at"] is None
    moved = patch_schedule(api, {"enabled": True, "timezone": "Asia/Tokyo"})
    local = datetime.fromisoformat(moved["next_run_at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert (local.hour, local.minute) == (2, 30)
    one_time = patch_schedule(api, {"run_at": "2999-01-01T02:00:00+02:00"})
    assert (one_time["cron"], one_time["next_run_at"]) == (None, "2999-01-01T00:00:00Z")
    assert_rejected(api.patch(PATH, json={"enabled": False}, headers={"If-Match": '"1"'}), 412)
    assert api.get(PATH).headers["etag"] == '"4"'


def test_invalid_schedule_is_rejected_with_its_field(api, nightly):
    for change, field in [
        ({"cron": "0 30 2 * * *"}, "cron"),
        ({"cron": "61 * * * *"}, "cron"),
        ({"cron": "0 0 30 2 *"}, "cron"),
        ({"cron": None}, "cron"),
        ({"run_at": "2999-01-01T00:00:00Z"}, "cron"),
        ({"cron": None, "run_at": "2999-01-01T00:00:00"}, "run_at"),
        ({"cron": None, "run_at": "2001-01-01T00:00:00Z"}, "run_at"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"enabled": "no"}, "enabled"),
        ({"tool_variable_secrets": {"a": 1}}, "tool_variable_secrets"),
        ({"request": {}}, "request"),
        ({"request": {"tool": "api__absent"}}, "request"),
        ({"request": REQUEST | {"variables": VALUES}}, "request.variables"),
        ({"request": REQUEST | {"arguments": {"status": 1}}}, "request.arguments.status"),
        ({"request": REQUEST | {"tool_variables": [1]}}, "request.tool_variables"),
        ({"request": {"tool": "api__orders"}}, "request.tool_variables.account_id"),
    ]:
        response = api.post("/schedules", json=NIGHTLY | {"name": "other"} | change)
        assert assert_rejected(response)[0] == field, change
    assert assert_rejected(api.post("/schedules", json=NIGHTLY), 409)[0] == "name"
    assert api.get("/schedules").json()["data"] == [nightly]


def test_schedules_require_manage_and_are_scoped_to_their_organization(stack, api, nightly):
    reader, other_client = (
        create_key_client(stack, api, scopes=["call", "read"]),
        stack.create_organization_client(),
    )
    path = f"/schedules/{nightly['id']}"
    for client, status in (reader, 403), (other_client, 404):
        for method in "GET", "PATCH", "DELETE":
            assert_rejected(client.request(method, path), status)
        for method in "GET", "POST":
            assert_rejected(client.request(method, f"{path}/runs"), status)
    assert other_client.get("/schedules").json()["data"] == []
    assert api.delete(path).status_code == 204
    assert_rejected(api.get(path), 404)


def test_schedule_runs_as_the_key_that_last_set_its_request(stack, api, nightly):
    author = create_key_client(stack, api, scopes=["call", "manage"])
    assert patch_schedule(author, {"request": REQUEST})["key"] == author.record["id"]
    assert patch_schedule(api, {"description": "Kept."})["key"] == author.record["id"]
    api.delete(f"/keys/{author.record['id']}")
    assert run_now(api)["error"]["code"] == "unauthenticated"
    patch_schedule(api, {"request": REQUEST})
    assert run_now(api)["status"] == "completed"


def test_the_list_is_paged(api, nightly):
    other = assert_created(api.post("/schedules", json=NIGHTLY | {"name": "other"}))
    first = api.get("/schedules?limit=1").json()
    second = api.get("/schedules", params={"limit": 1, "cursor": first["next_cursor"]}).json()
    assert (first["data"], second) == ([nightly], {"data": [other], "next_cursor": None})
