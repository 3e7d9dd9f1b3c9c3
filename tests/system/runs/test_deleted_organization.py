from tests.harness.api import assert_created, create_connector
from tests.harness.runs import BlockingHandler, submit_run, wait_for_run


def test_deletion_removes_only_that_organizations_schedules_and_runs(
    stack, admin, api, upstream, wait_until
):
    other, gate = stack.create_organization_client(), BlockingHandler()
    upstream.on("/large", lambda _: "x" * 40_000)
    upstream.on("/slow", gate)
    runs = []
    for client in api, other:
        create_connector(client, upstream.url + "/large")
        assert_created(
            client.post("/schedules", json={"cron": "0 0 1 1 *", "request": {"tool": "api__t"}})
        )
        runs.append(wait_for_run(client, submit_run(client)))
    create_connector(api, upstream.url + "/slow", "slow")
    submit_run(api, "api__slow")
    wait_until(lambda: gate.blocked_count)

    def count_documents(client, run):
        org = {"org": client.organization["name"]}
        counts = stack.db.schedules.count_documents(org), stack.db.runs.count_documents(org)
        return *counts, stack.db.run_parts.count_documents({"run": run["id"]})

    assert count_documents(api, runs[0]) == (1, 2, 1)
    admin.delete(f"/organizations/{api.organization['name']}").raise_for_status()
    wait_until(lambda: count_documents(api, runs[0]) == (0, 0, 0) and not gate.blocked_count)
    assert count_documents(other, runs[1]) == (1, 1, 1)
