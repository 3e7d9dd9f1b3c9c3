"""An organisation with a tool that needs approval, a requesting key and a reviewing key."""

from tests.harness.api import SECRET, STRING, build_object_schema, create_key_client, post_call
from tests.harness.composite_tools import create_record
from tests.harness.polling import wait_until

TOOL = "api__refund"
ARGUMENTS = {"amount": 250}
VARIABLES = {"account": "acct-1001", "token": "first-secret-token"}


class ApprovalScenario:
    """`api__refund` is held by the policy `hold`. `api__lookup` is not."""

    def __init__(self, stack, reviewer, upstream, **policy_fields):
        self.stack, self.reviewer, self.upstream = stack, reviewer, upstream
        self.app = create_key_client(stack, reviewer, name="app")
        self.app.key = self.app.record["key"]
        for name in "refund", "lookup":
            self.create(
                "api_connectors",
                name=name,
                http_url=f"{upstream.url}/{name}",
                parameters=build_object_schema(amount={"type": "number"}, note=STRING),
                request={
                    "method": "POST",
                    "body": {"amount": "{amount}", "note": "{note}", "account": "{@account}"},
                    "headers": {"X-Token": "{@token}"},
                },
                call_variables=build_object_schema(account=STRING, token=SECRET),
            )
            upstream.on(f"/{name}", lambda _, name=name: {"done": name})
        policy = {"name": "hold", "tools": [TOOL], "effect": "require_approval"}
        self.create("policies", **policy | policy_fields)

    def create(self, collection, **body):
        return create_record(self.reviewer, collection, **body)

    def call(self, tool=TOOL, arguments=ARGUMENTS, variables=VARIABLES, client=None, **options):
        return post_call(client or self.app, tool, arguments, variables, **options)

    def hold(self, *arguments, **options):
        """Make a call that must be held, and return the id of its approval."""
        response = self.call(*arguments, **options)
        problem = response.json()
        assert (response.status_code, problem.get("code")) == (403, "approval_required"), problem
        return problem["approval_id"]

    def get_approval(self, approval_id):
        return self.reviewer.get(f"/approvals/{approval_id}").raise_for_status().json()

    def list_pending(self):
        return self.reviewer.get("/approvals?status=pending").raise_for_status().json()["data"]

    def approve(self, approval_id):
        body = {"payload_hash": self.get_approval(approval_id)["payload_hash"]}
        response = self.reviewer.post(f"/approvals/{approval_id}/approve", json=body)
        assert response.status_code == 200, response.text

    def reject(self, approval_id, reason=""):
        response = self.reviewer.post(f"/approvals/{approval_id}/reject", json={"reason": reason})
        assert response.status_code == 200, response.text

    def wait_for_hold(self, run, *, other_than=()):
        """Wait until `run` awaits approvals that are not in `other_than`, and return it."""

        def get_held_run():
            current = self.app.get(f"/runs/{run['id']}").json()
            assert not current["ended_at"], current
            is_held = current["status"] == "awaiting_approval"
            return is_held and set(current["approval_ids"]).isdisjoint(other_than) and current

        return wait_until(get_held_run)

    @property
    def called_paths(self):
        return [request.path for request in self.upstream.requests]
