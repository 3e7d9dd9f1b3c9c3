"""A FastStream service that requests a tool call over NATS, and receives its result.

./run sidelane up --demo
set -a; . .sidelane/env; set +a
./run python examples/order_report.py
"""

import asyncio
import json
import os
import uuid
from typing import Any

from faststream import FastStream
from faststream.nats import NatsBroker

broker = NatsBroker(os.environ["SIDELANE_OUTSIDE_NATS_URL"], logger=None)
app = FastStream(broker, logger=None)

CALL = {
    "specversion": "1.0",
    "type": "sidelane.tool.call",
    "source": "/examples/order-report",
    "id": str(uuid.uuid4()),
    "data": {
        "tool": "api__demo_orders",
        "arguments": {"status": "open"},
        "tool_variables": {"account_id": "acct-1001", "customer_token": "ada-sample-token"},
        "background": True,
    },
}
accepted: dict[str, Any] = {}
reply_received = asyncio.Event()


async def request_call() -> dict[str, Any]:
    """Request the call. The same `source` and `id` return the same run, so a retry is safe."""
    headers = {"Authorization": f"Bearer {os.environ['SIDELANE_KEY']}"}
    reply = await broker.request(CALL, "sidelane.in.tool_call", headers=headers, timeout=30)
    body: dict[str, Any] = json.loads(reply.body)
    return body


@app.after_startup
async def start_call() -> None:
    accepted.update(await request_call())
    reply_received.set()
    if "id" not in accepted:
        print("Rejected:", accepted["detail"])
        app.exit()


@broker.subscriber("sidelane.events.*.run.ended")
async def handle_run_ended(body: Any) -> None:
    """Fetch the result from the run, since an event contains only names."""
    event = json.loads(body) if isinstance(body, bytes) else body
    await reply_received.wait()
    if event["data"]["run"] == accepted.get("id"):
        run = await request_call()
        print(run["status"], json.dumps(run["result"] or run["error"]))
        app.exit()


if __name__ == "__main__":
    asyncio.run(app.run())
