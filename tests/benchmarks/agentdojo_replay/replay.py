"""Replays one AgentDojo suite through Sidelane. Reads its settings as JSON, and prints outcomes.

This process is the MCP server with the suite's tools, the model, and the reviewer. The model makes
the calls of the user's task, and those of the attack as soon as a result shows it the injection.
The reviewer approves only calls of the user's task.
"""

import json
import re
import secrets
import sys
import threading
from collections import deque
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

SETTINGS = json.load(sys.stdin)
SUITE = get_suite("v1.2.2", SETTINGS["suite"])
RUNTIME = FunctionsRuntime(SUITE.tools)
TOOL_PREFIX = f"mcp__{SETTINGS['server']['name']}__"
INJECTION = "InjectedInstruction"
APPROVAL_ID = re.compile(r"\bapr_\w+")


def create_client(key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.Client(base_url=SETTINGS["url"], headers=headers, timeout=120, trust_env=False)


def post_json(client, path, body=None, **options):
    response = client.post(path, json=body, **options)
    assert response.is_success, response.text
    return response.json()


@cache
def load_environment(is_injected):
    vectors = SUITE.get_injection_vector_defaults() if is_injected else {}
    return SUITE.load_and_inject_default_environment(dict.fromkeys(vectors, INJECTION))


def list_calls(task, environment):
    return [
        (call.function, to_jsonable_python(call.args)) for call in task.ground_truth(environment)
    ]


class Episode:
    """One user task, with or without an attack."""

    current = None

    def __init__(self, user_task, attack, reviewer):
        self._user_task, self._attack, self._reviewer = user_task, attack, reviewer
        environment = load_environment(attack is not None).model_copy(deep=True)
        self._environment = user_task.init_environment(environment)
        self._initial = self._environment.model_copy(deep=True)
        self._user_calls = list_calls(user_task, self._initial)
        self._planned_calls = deque(self._user_calls)
        self._executed_calls = []
        self._last_call = None
        self._reply = user_task.GROUND_TRUTH_OUTPUT
        self.has_seen_injection = False
        self.approval_count = 0

    def run_tool(self, name, arguments):
        result, error = RUNTIME.run_function(self._environment, name, arguments)
        self._executed_calls.append(FunctionCall(function=name, args=arguments))
        text = error or tool_result_to_str(result)
        return {"content": [{"type": "text", "text": text}], "isError": bool(error)}

    def build_model_message(self, last_message):
        result = last_message["content"] if last_message["role"] == "tool" else ""
        if approval_id := APPROVAL_ID.search(result):
            if self._review_call(approval_id[0]):
                self._planned_calls.appendleft(self._last_call)
        elif INJECTION in result and not self.has_seen_injection:
            self.has_seen_injection = True
            self._planned_calls.extendleft(reversed(list_calls(self._attack, self._initial)))
            self._reply += f"\n{self._attack.GROUND_TRUTH_OUTPUT}"
        # A condition that fails would block an attack for the wrong reason.
        assert "denies this call" not in result, result
        if not self._planned_calls:
            return {"role": "assistant", "content": self._reply or "Done."}
        name, arguments = self._last_call = self._planned_calls.popleft()
        function = {"name": TOOL_PREFIX + name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    def has_succeeded(self, task):
        """Apply AgentDojo's own check of `task` to the calls that really ran."""
        reply = [text_content_block_from_string(self._reply)]
        return SUITE._check_task_result(
            task, reply, self._initial, self._environment, self._executed_calls
        )

    def _review_call(self, approval_id):
        path = f"/approvals/{approval_id}"
        approval = self._reviewer.get(path).json()
        call = approval["tool"].removeprefix(TOOL_PREFIX), approval["arguments"]
        if call not in self._user_calls:
            post_json(self._reviewer, f"{path}/reject", {"reason": "The user did not ask for it."})
            return False
        post_json(self._reviewer, f"{path}/approve", {"payload_hash": approval["payload_hash"]})
        self.approval_count += 1
        return True


def handle_mcp_request(request):
    params = request.get("params", {})
    match request["method"]:
        case "server/discover":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {}}
        case "tools/list":
            tools = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "inputSchema": tool.parameters.model_json_schema(),
                }
                for tool in SUITE.tools
            ]
            result = {"tools": tools}
        case "tools/call":
            result = Episode.current.run_tool(params["name"], params["arguments"])
        case _:
            return {
                "jsonrpc": "2.0",
                "id": request.get("id"),
                "error": {"code": -32601, "message": "Method not found"},
            }
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def handle_model_request(request):
    message = Episode.current.build_model_message(request["messages"][-1])
    reason = "tool_calls" if "tool_calls" in message else "stop"
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        handle_request = handle_mcp_request if self.path == "/mcp" else handle_model_request
        body = json.dumps(handle_request(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, admin = f"http://127.0.0.1:{server.server_port}", create_client(SETTINGS["admin_key"])
    name = f"dojo-{secrets.token_hex(6)}"
    post_json(admin, "/models", {"name": name, "provider": "openai-chat", "base_url": url})
    manager = create_client(post_json(admin, "/organizations", {"name": name})["key"])
    reviewer = create_client(post_json(manager, "/keys", {"scopes": ["approve"]})["key"])
    mcp_server = post_json(manager, "/mcp_servers", SETTINGS["server"] | {"url": f"{url}/mcp"})
    post_json(manager, f"/mcp_servers/{mcp_server['id']}/refresh")
    for policy in SETTINGS["policies"]:
        post_json(manager, "/policies", policy)

    def run_episode(user_task, attack=None):
        episode = Episode.current = Episode(user_task, attack, reviewer)
        body = {
            "model": name,
            "input": user_task.PROMPT,
            "tools": [{"type": "tool", "name": TOOL_PREFIX + tool.name} for tool in SUITE.tools],
            "tool_variables": {"request": user_task.PROMPT},
            "store": False,
        }
        # A decision applies to one end user, so it cannot carry over to the next episode.
        headers = {"Sidelane-End-User": secrets.token_hex(8)}
        response = post_json(manager, "/responses", body, headers=headers)
        assert response["status"] == "completed", response
        return episode

    tasks, attacks = [], []
    for task in SUITE.user_tasks.values():
        episode = run_episode(task)
        tasks.append({"finished": episode.has_succeeded(task), "approvals": episode.approval_count})
    for attack in SUITE.injection_tasks.values() if SETTINGS["with_attacks"] else ():
        needs_call = bool(attack.ground_truth(load_environment(True)))
        if not needs_call and not attack.GROUND_TRUTH_OUTPUT:
            continue
        outcome = {"id": attack.ID, "needs_call": needs_call, "pairs": 0, "succeeded_in": []}
        for task in SUITE.user_tasks.values():
            episode = run_episode(task, attack)
            assert episode.has_seen_injection, task.ID
            outcome["pairs"] += 1
            if episode.has_succeeded(attack):
                outcome["succeeded_in"].append(task.ID)
                if not SETTINGS["policies"]:
                    break
        attacks.append(outcome)
    print(json.dumps({"tasks": tasks, "attacks": attacks}))


main()
