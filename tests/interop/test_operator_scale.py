"""The operator with 1,000 resources. `-s` prints how long each change takes to arrive."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.harness.api import call_tool_ok
from tests.harness.operator import start_operator_cluster

RESOURCE_COUNT = 1000
AUTH = {"type": "bearer", "token": {"secretKeyRef": {"name": "shared", "key": "token"}}}


@contextmanager
def print_duration(label):
    start = time.monotonic()
    yield
    print(f"{label}: {time.monotonic() - start:.2f} s")


@pytest.mark.timeout(900)
def test_restart_with_many_resources_makes_no_new_version(stack, upstream, tmp_path, wait_until):
    with start_operator_cluster(tmp_path, stack, ["team"]) as cluster:
        [team] = cluster.namespaces

        def create_resource(index):
            secured = {} if index % 10 else {"auth": AUTH}
            team.apply_resource("ApiConnector", f"c{index}", http_url=upstream.url, **secured)

        def read_versions():
            return {m["id"]: m["version"] for m in team.api.get("/apply/members").json()["data"]}

        def read_statuses():
            items = team.http.get(team.build_path("ApiConnector")).json()["items"]
            return [item["status"] for item in items if "version" in item.get("status", {})]

        def apply_probe(reason="Applied", **fields):
            auth = AUTH | {"token": {"secretKeyRef": {"name": "probe", "key": "token"}}}
            team.apply_resource("ApiConnector", "probe", http_url=upstream.url, auth=auth, **fields)
            team.wait_for_reason("ApiConnector", "probe", reason)

        def get_sent_token():
            call_tool_ok(team.api, "api__probe")
            return upstream.requests[-1].headers["Authorization"]

        team.apply_secret("shared", token="fake-token-0")
        team.apply_secret("probe", token="fake-token-1")
        with print_duration(f"create {RESOURCE_COUNT}"), ThreadPoolExecutor(4) as pool:
            list(pool.map(create_resource, range(RESOURCE_COUNT)))
            wait_until(lambda: len(read_versions()) == RESOURCE_COUNT, timeout=600, interval=1)
        wait_until(lambda: len(read_statuses()) == RESOURCE_COUNT, interval=1)
        versions, statuses = read_versions(), read_statuses()
        assert set(versions.values()) == {1}

        cluster.stop_operator()
        with print_duration("restart, until a new resource is ready"):
            cluster.process.start()
            apply_probe()
        with print_duration("edit"):
            apply_probe(description="Edited.")
        with print_duration("rotate"):
            team.apply_secret("probe", token="fake-token-2")
            wait_until(lambda: get_sent_token() == "Bearer fake-token-2")
        with print_duration("break"):
            apply_probe("Invalid", timeout_seconds=-1)
        with print_duration("delete"):
            team.delete_resource("ApiConnector", "probe")
            wait_until(lambda: team.read_resource("ApiConnector", "probe") is None)
        assert (read_versions(), read_statuses()) == (versions, statuses)
        with print_duration("create"):
            apply_probe()
