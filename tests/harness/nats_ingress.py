"""Tool calls over NATS."""

import asyncio
import json
import uuid

import nats

INGRESS_SUBJECT = "sidelane.in.tool_call"


def build_cloud_event(data, **attributes):
    envelope = {"specversion": "1.0", "id": str(uuid.uuid4()), "source": "/test", "type": "call"}
    return json.dumps(envelope | attributes | {"data": data}).encode()


def send_nats_call(stack, credential, data, headers=None):
    """Send the call `data` on a new connection, and return the reply message."""

    async def send_request():
        async with await nats.connect(stack.nats_url) as connection:
            all_headers = {"Authorization": f"Bearer {credential}", **(headers or {})}
            body = build_cloud_event(data)
            return await connection.request(INGRESS_SUBJECT, body, 30, headers=all_headers)

    return asyncio.run(send_request())
