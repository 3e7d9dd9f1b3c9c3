"""A stack whose organisation `default` has one record of every kind, each named `t`."""

import contextlib
from dataclasses import dataclass

from tests.harness import Stack
from tests.harness.api import SECRET, STRING, assert_created, build_object_schema
from tests.harness.composite_tools import create_record, wait_for_accepted_run
from tests.harness.fakes.model import FakeModel, build_tool_call_response, extract_tool_results
from tests.harness.forms import CONFIG, build_field, build_form, call_form_tool, write_yaml
from tests.harness.jobs import wait_for_job
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer, build_text_result

# Used in every description, so that tests can detect a response that exposes one.
PRIVATE = "for-the-owner-alone"
STORED_SECRET = "fake-stored-secret-0001"
VALUES = {"account": "A-10442", "token": "fake-token-for-docs-0001"}
# One tool of each kind, with its arguments. Each calls the mock with both values.
TOOLS = {
    "api__t": {},
    "mcp__t__work": {},
    "alias__t": {},
    "script__t": {},
    "workflow__t": {},
    "agent__t": {"input": "Go."},
    "forms__launch_job": {"form": "t"},
}


@dataclass
class SeededStack:
    stack: Stack
    model: FakeModel
    # Maps the first path segment to the id of an existing resource.
    ids: dict

    @property
    def mock(self):
        return self.model.server

    def get_path_values(self, path):
        """Return a value for each parameter of `path` that identifies an existing resource."""
        resource = path.removeprefix("/api/v2").split("/")[1]
        name = "get_form" if path.startswith("/api/v2") else {"tools": "api__t"}.get(resource, "t")
        ids = dict.fromkeys(("id", "ref", "run_id", "trace_id", "publication_id", "approval_id"))
        other_values = {"name": name, "suite": "t", "version": 1}
        return dict.fromkeys(ids, self.ids.get(resource, "t")) | other_values


def _call_first_tool(body):
    if (results := extract_tool_results(body)) or not body.get("tools"):
        return results[-1] if results else PRIVATE
    tool = body["tools"][0]["function"]["name"]
    return build_tool_call_response(tool, **TOOLS.get(tool, {}))


def _get_token_header(request):
    return request.headers.get("X-Token", "")


@contextlib.contextmanager
def start_mock():
    """Start one loopback server as the model, API and MCP server. Tools echo the token."""
    model = FakeModel(_call_first_tool)
    with contextlib.closing(model.server) as mock:
        mock.default = lambda request: {"heard": _get_token_header(request)}
        ScriptedServer(mock).on["tools/call"] = lambda request: build_text_result(
            _get_token_header(request)
        )
        yield model


def build_isolated_environment(directory, mock):
    """Return settings that send all outbound calls to `mock`, directly or as their proxy."""
    write_yaml(directory / "forms" / "config.yaml", CONFIG)
    declaration = build_form(
        "t", build_field("note"), type="tool", tool="api__t", description=PRIVATE
    )
    del declaration["playbook"]
    write_yaml(directory / "forms" / "forms" / "t.yaml", [declaration])
    return {
        "SIDELANE_FORMS_DIR": str(directory / "forms"),
        "SIDELANE_EGRESS_ALLOW": f"127.0.0.1:{mock.port}",
        "SIDELANE_EGRESS_NO_PROXY": f"127.0.0.1:{mock.port}",
        "SIDELANE_EGRESS_PROXY": mock.url,
        "SIDELANE_EGRESS_PROXY_RESOLVES": "true",
    }


@contextlib.contextmanager
def open_seeded_stack(servers, directory, env=None):
    with start_mock() as model:
        env = build_isolated_environment(directory, model.server) | (env or {})
        with contextlib.closing(Stack(servers, directory, env=env)) as stack:
            admin = stack.create_client()
            _create_records(admin, model)
            yield SeededStack(
                stack,
                model,
                _publish_tools(stack, admin) | _create_runs(admin) | _create_form_records(admin),
            )


def _create_records(admin, model):
    url, common_fields = model.server.url, {"name": "t", "description": PRIVATE}
    headers = {"headers": {"X-Account": "{@account}", "X-Token": "{@token}"}}
    endpoint = {
        "call_variables": build_object_schema("account", "token", account=STRING, token=SECRET),
        "auth": {"type": "bearer", "token": STORED_SECRET},
    }
    request = {"request": headers, "parameters": build_object_schema(note={})}
    create_record(
        admin, "api_connectors", **common_fields, **endpoint, **request, http_url=url + "/api"
    )
    register_mcp_server(admin, url + "/mcp", **common_fields, **endpoint, **headers)
    create_record(admin, "models", **model.declaration | common_fields, api_key=STORED_SECRET)
    create_record(admin, "aliases", **common_fields, tool="api__t")
    create_record(
        admin, "scripts", **common_fields, source="await call_tool('api__t')", tools=["api__t"]
    )
    create_record(admin, "workflows", **common_fields, steps=[{"id": "a", "tool": "api__t"}])
    create_record(admin, "agents", **common_fields, model="t", tools=["api__t"])
    create_record(admin, "toolsets", **common_fields, tools=["*"])
    create_record(admin, "policies", name="t", tools=["api__none"], effect="deny", message=PRIVATE)
    create_record(admin, "eval_suites", **common_fields, agent="t")
    create_record(admin, "eval_suites/t/scenarios", name="t", input=PRIVATE)
    create_record(admin, "users", username="t", password=STORED_SECRET, groups=["local/admins"])
    create_record(admin, "credentials", **common_fields, password=STORED_SECRET)
    create_record(admin, "issuers", **common_fields, issuer=url, audience="t")
    create_record(admin, "keys", name="t", tool_variables=VALUES)
    request = {"tool": "api__t", "tool_variables": VALUES}
    create_record(admin, "schedules", **common_fields, cron="0 0 29 2 *", request=request)


def _publish_tools(stack, admin):
    """Make the organisation `t` install a tool of `default`, and publish one to it."""
    partner = stack.create_client(
        create_record(admin, "organizations", name="t", description=PRIVATE)["key"]
    )
    publication_fields = {"tool": "api__t", "credential": "travels", "organizations": ["t"]}
    outgoing_publication = create_record(admin, "publications", name="t", **publication_fields)
    assert_created(partner.post(f"/publications/{outgoing_publication['id']}/install"))
    create_record(
        partner, "api_connectors", name="own", http_url=admin.get("/models/t").json()["base_url"]
    )
    publication_fields = {"tool": "api__own", "credential": "none", "organizations": ["default"]}
    incoming_publication = create_record(partner, "publications", name="lent", **publication_fields)
    installed = assert_created(admin.post(f"/publications/{incoming_publication['id']}/install"))
    return {"publications": outgoing_publication["id"], "installations": installed["id"]}


def _create_runs(admin):
    run = wait_for_accepted_run(admin, admin.post("/schedules/t/runs"))
    assert run["status"] == "completed", run
    turn = {"model": "t", "input": "Go.", "tools": [{"type": "tool", "name": "api__t"}]}
    response = admin.post("/responses", json=turn | {"tool_variables": VALUES}).raise_for_status()
    return {"runs": run["id"], "traces": run["trace_id"], "responses": response.json()["id"]}


def _create_form_records(admin):
    values = {"note": PRIVATE}
    launch = {"formName": "t", "rawFormData": values, "tool_variables": VALUES}
    job = admin.post("/api/v2/job", json=launch).raise_for_status().json()["id"]
    assert wait_for_job(admin, job)["status"] == "success"
    admin.post("/api/v2/job/upload", files={"file": ("a.txt", b"text")}).raise_for_status()
    stored_job = call_form_tool(admin, "store_job", form="t", name=PRIVATE, values=values)
    schedule_body = {"name": PRIVATE, "form": "t", "cron": "0 0 29 2 *", "tool_variables": VALUES}
    schedule = admin.post("/api/v2/schedule", json=schedule_body).raise_for_status().json()
    return {"job": job, "stored-jobs": stored_job["id"], "schedule": schedule["id"]}
