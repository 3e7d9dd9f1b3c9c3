"""A fake of the part of AWX's REST API that launches, polls and cancels a job."""

from functools import partial

from aiohttp import web

WORKFLOW_PROMPTS = ("variables", "limit", "tags", "inventory")
PROMPTS = (*WORKFLOW_PROMPTS, "job_type", "diff_mode", "credential")
ACTIVE_STATUSES = ("pending", "running")
MAX_EVENT_LENGTH = 1024
# Small, so that every test exercises pagination.
MAX_PAGE_SIZE = 2
CREDENTIAL_TYPES = {"ssh": 1, "vault": 3, "aws": 5}


def build_credential(credential_id, name, kind, **inputs):
    fields = {"kind": kind, "credential_type": CREDENTIAL_TYPES[kind], "inputs": inputs}
    return {"id": credential_id, "name": name, **fields}


CREDENTIALS = {
    credential["name"]: credential
    for credential in (
        build_credential(5, "ssh", "ssh"),
        build_credential(6, "other ssh", "ssh"),
        build_credential(7, "cloud", "aws"),
        build_credential(8, "vault a", "vault", vault_id="a"),
        build_credential(9, "vault b", "vault", vault_id="b"),
    )
}


def get_unique_hash(credential):
    return credential["credential_type"], credential["inputs"].get("vault_id")


def paginate(records, request):
    start = (int(request.query.get("page", 1)) - 1) * MAX_PAGE_SIZE
    end = start + MAX_PAGE_SIZE
    next_url = "next" if records[end:] else None
    return {"count": len(records), "next": next_url, "results": records[start:end]}


def filter_by_name(records, request):
    return paginate(
        [record for record in records if record["name"] == request.query["name"]], request
    )


class FakeAwx:
    """Launching `template` returns `job`, or `workflow_job` if it has several slices."""

    def __init__(self, upstream):
        self._upstream = upstream
        self.template = {"id": 7, "type": "job_template", "name": "Deploy web", "job_type": "run"}
        self.template |= {"survey_enabled": False, "job_slice_count": 1}
        self.template |= {f"ask_{name}_on_launch": True for name in PROMPTS}
        self.workflow = {"id": 8, "type": "workflow_job_template", "name": "Release"}
        self.workflow |= {f"ask_{name}_on_launch": True for name in WORKFLOW_PROMPTS}
        self.template_credentials = []
        self.launches = []
        self.remaining_failure_count = 0
        self._events, self._children = {}, {}
        self.job = self.add_job(42)
        self.workflow_job = self.add_job(50, "workflow_job")
        self._add_route("inventories", partial(filter_by_name, [{"id": 3, "name": "Prod"}]))
        self._add_route("credentials", partial(filter_by_name, CREDENTIALS.values()))
        survey = {"spec": [{"variable": "n", "type": "text"}]}
        for template in self.template, self.workflow:
            path = f"{template['type']}s/{template['id']}"
            self._add_route(f"{template['type']}s", partial(filter_by_name, [template]))
            self._add_route(path, lambda _, template=template: template)
            self._add_route(f"{path}/launch", partial(self._launch, template))
            self._add_route(f"{path}/survey_spec", lambda _: survey)
        self._add_route(
            "job_templates/7/credentials",
            lambda request: paginate(self.template_credentials, request),
        )
        nodes = [
            {"summary_fields": {"unified_job_template": {"id": id_, "unified_job_type": job_type}}}
            for id_, job_type in ((1, "project_update"), (2, "workflow_approval"), (7, "job"))
        ]
        self._add_route("workflow_job_templates/8/workflow_nodes", partial(paginate, nodes))

    def add_job(self, job_id, job_type="job", status="successful", parent=None):
        job = {"id": job_id, "type": job_type, "name": f"Node {job_id}", "status": status}
        path = f"{job_type}s/{job_id}"
        self._events[job_id], self._children[job_id] = [], []
        self._add_route(path, partial(self._get_job, job))
        self._add_route(f"{path}/cancel", partial(self._cancel, job))
        if job_type == "job":
            self._add_route(f"{path}/job_events", partial(self._list_events, job_id))
        elif job_type == "workflow_job":
            self._add_route(f"{path}/workflow_nodes", partial(self._list_nodes, job_id))
        if parent:
            self._children[parent["id"]].append(job)
        return job

    def add_output_event(self, counter, text, job_id=42):
        self._events[job_id].append({"counter": counter, "stdout": text})

    def _add_route(self, path, handler):
        self._upstream.on(f"/api/v2/{path}/", handler)

    def _launch(self, template, request):
        if "credentials" in (body := request.json()):
            provided = [
                record for record in CREDENTIALS.values() if record["id"] in body["credentials"]
            ]
            hashes = set(map(get_unique_hash, provided))
            if len(hashes) < len(provided):
                return web.json_response({"credentials": ["Duplicate type."]}, status=400)
            if not hashes >= set(map(get_unique_hash, self.template_credentials)):
                return web.json_response({"credentials": ["Removed a type."]}, status=400)
        self.launches.append(request)
        job = self.job if template.get("job_slice_count") == 1 else self.workflow_job
        return web.json_response({job["type"]: job["id"], "ignored_fields": {}, **job}, status=201)

    def _get_job(self, job, request):
        self.remaining_failure_count -= 1
        if self.remaining_failure_count >= 0:
            return web.Response(status=502)
        if job["type"] == "workflow_job":
            return job
        return {"event_processing_finished": job["status"] not in ACTIVE_STATUSES} | job

    def _list_events(self, job_id, request):
        max_length = None if request.query.get("no_truncate") else MAX_EVENT_LENGTH
        events = [
            event | {"stdout": event["stdout"][:max_length]}
            for event in self._events[job_id]
            if event["counter"] > int(request.query["counter__gt"])
        ]
        return paginate(sorted(events, key=lambda event: event["counter"]), request)

    def _list_nodes(self, job_id, request):
        unstarted_node = {"job": None, "summary_fields": {}}
        nodes = [
            {"job": job["id"], "summary_fields": {"job": job}} for job in self._children[job_id]
        ]
        return paginate([unstarted_node, *nodes], request)

    def _cancel(self, job, request):
        assert request.method == "POST"
        if job["status"] not in ACTIVE_STATUSES:
            return web.Response(status=405)
        job["status"] = "canceled"
        for child in self._children[job["id"]]:
            self._cancel(child, request)
        return web.Response(status=202)
