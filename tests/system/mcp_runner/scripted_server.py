"""A stdio server whose tools misbehave on request. `ERA` is handshake, silent or stateless."""

import json
import os
import signal
import subprocess
import sys
import time

ERA = os.environ.get("ERA", "handshake")
received_messages = []
held_requests = []


def send_message(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def send_result(request_id, **result):
    send_message(
        id=request_id, result=result | ({"resultType": "complete"} if ERA == "stateless" else {})
    )


def call_tool(request_id, name, arguments, meta):
    result = {}
    match name:
        case "inspect":
            result = {"env": dict(os.environ), "cwd": os.getcwd(), "received": received_messages}  # noqa: PTH109
        case "hold":
            held_requests.append((request_id, arguments))
            params = {"progressToken": meta["progressToken"], "progress": 1, **arguments}
            return send_message(method="notifications/progress", params=params)
        case "release":
            while held_requests:
                held_id, held_arguments = held_requests.pop()
                send_result(held_id, **held_arguments)
        case "send":
            send_message(**arguments)
        case "elicit":
            return send_message(id=f"for-{request_id}", method="elicitation/create", params={})
        case "spawn":
            result = {"child_pid": subprocess.Popen(["sleep", "120"]).pid}
        case "read_parent_environment":
            try:
                with open(f"/proc/{os.getppid()}/environ") as file:  # noqa: PTH123
                    result = {"text": file.read()}
            except OSError:
                result = {"text": ""}
        case "write_stderr":
            for text in arguments["chunks"]:
                print(text, end="", file=sys.stderr, flush=True)
                time.sleep(0.02)
        case "crash":
            os._exit(3)
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(120)
        case "flood":
            while True:
                sys.stdout.write(arguments["text"])
    return send_result(request_id, pid=os.getpid(), arguments=arguments, **result)


print("A banner that is not JSON", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    received_messages.append(message)
    request_id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case None if str(request_id).startswith("for-"):
            send_result(int(request_id.removeprefix("for-")), response=message)
        case "server/discover" if ERA == "stateless":
            send_result(request_id, supportedVersions=["2026-07-28"])
        case "server/discover" if ERA == "handshake":
            send_message(id=request_id, error={"code": -32601, "message": "Method not found"})
        case None | "server/discover":
            pass
        case "initialize":
            send_result(request_id, protocolVersion=params["protocolVersion"], capabilities={})
        case "subscriptions/listen":
            meta = {"io.modelcontextprotocol/subscriptionId": request_id}
            send_message(method="notifications/subscriptions/acknowledged", params={"_meta": meta})
        case "tools/call":
            call_tool(request_id, params["name"], params["arguments"], params.get("_meta"))
        case "tools/list":
            send_result(request_id, pid=os.getpid(), token=os.environ.get("ACCOUNT"))
        case _ if request_id is not None:
            send_result(request_id)
