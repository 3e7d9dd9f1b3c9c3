"""Calls that a policy holds. A reviewer decides them, and the caller repeats the direct ones."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.faults.load_request import (
    TOKEN_HEADERS,
    VARIABLE_FIELDS,
    LoadRequest,
    build_call_body,
)
from tests.harness.api import build_object_schema, create_connector, create_key_client
from tests.harness.mcp_calls import create_record

HELD_KINDS = ("held_call", "held_run")
UPSTREAM_PATH = "/held"
_CALL_PATH = "/tools/api__held/call"
# None leaves the approval pending.
_DECISIONS = ("approve", "approve", "reject", "approve", None)
# Longer than a dead worker's lease.
_STEP_TIMEOUT_SECONDS = 90
_RETRY_DELAY_SECONDS = 0.5


def build_approved_arguments(n):
    return {"n": n, "amount": 10 * n}


@dataclass
class HeldCall:
    request: LoadRequest
    decision: str | None
    approval_id: str | None = None
    reviewed_arguments: dict | None = None
    # The response to the decision.
    decision_request: LoadRequest | None = None
    # A direct call that differs from the approved one in an argument.
    altered_request: LoadRequest | None = None
    # Each repetition of a direct call after the decision.
    repeated_requests: list = field(default_factory=list)


class ApprovalLoad:
    def __init__(self, load, upstream_url):
        self.held_calls = []
        self._load = load
        self._decisions = {kind: itertools.cycle(_DECISIONS) for kind in HELD_KINDS}
        self._requesters = [create_key_client(load.cluster, api) for api in load.clients]
        for api in load.clients:
            create_connector(
                api,
                upstream_url + UPSTREAM_PATH,
                "held",
                parameters=build_object_schema(n={"type": "integer"}, amount={"type": "integer"}),
                request={"method": "POST", "headers": TOKEN_HEADERS},
                **VARIABLE_FIELDS,
            )
            create_record(
                api, "policies", name="hold", tools=["api__held"], effect="require_approval"
            )

    def run_held_call(self, request):
        """Send `request`, and if it is held, decide it. Only the later steps are retried."""
        held_call = HeldCall(request, next(self._decisions[request.kind]))
        self.held_calls.append(held_call)
        requester, is_run = self._requesters[request.org], request.kind == "held_run"
        body = build_call_body(**build_approved_arguments(request.n))
        self._load.send_http_request(request, requester, _CALL_PATH, body | {"background": is_run})
        if is_run and request.accepted:
            run = self._send_until(
                request,
                requester,
                f"/runs/{request.body['id']}",
                is_final=lambda poll: (
                    poll.accepted and (poll.body.get("approval_ids") or poll.body["ended_at"])
                ),
            )
            held_call.approval_id = next(iter((run.body or {}).get("approval_ids") or ()), None)
        elif request.error_code == "approval_required":
            held_call.approval_id = request.body["approval_id"]
        if held_call.approval_id:
            if held_call.decision:
                self._decide_approval(held_call)
            if not is_run:
                self._repeat_call(held_call, requester, body)

    def _decide_approval(self, held_call):
        request, path = held_call.request, f"/approvals/{held_call.approval_id}"
        reviewer = self._load.clients[request.org]
        approval = self._send_until(request, reviewer, path).body or {}
        held_call.reviewed_arguments = approval.get("arguments")
        body = {"reason": "No."}
        if held_call.decision == "approve":
            body = {"payload_hash": approval.get("payload_hash")}
        held_call.decision_request = self._send_until(
            request, reviewer, f"{path}/{held_call.decision}", body
        )

    def _repeat_call(self, held_call, requester, body):
        """Send an altered call, and then the held one from two threads that race for it."""
        request = held_call.request
        altered_body = build_call_body(request.n, amount=-1)
        held_call.altered_request = self._send_until(request, requester, _CALL_PATH, altered_body)

        def repeat_until_conclusive(_):
            self._send_until(request, requester, _CALL_PATH, body, held_call.repeated_requests)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(repeat_until_conclusive, range(2)))

    def _send_until(
        self,
        request,
        client,
        path,
        body=None,
        attempts=None,
        is_final=lambda attempt: not attempt.is_inconclusive,
    ):
        """Retry in the trace of `request`, and return the last attempt. `attempts` gets all."""
        deadline = time.time() + _STEP_TIMEOUT_SECONDS
        while True:
            gateway = self._load.choose_gateway()
            attempt = LoadRequest(request.kind, request.n, request.org, gateway)
            self._load.send_http_request(attempt, client, path, body)
            if attempts is not None:
                attempts.append(attempt)
            if is_final(attempt) or time.time() > deadline:
                return attempt
            time.sleep(_RETRY_DELAY_SECONDS)
