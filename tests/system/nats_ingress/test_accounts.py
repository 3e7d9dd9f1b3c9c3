"""A private NATS server that runs on what `sidelane nats-accounts` prints."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import nats
import pytest

from sidelane_cli.local.nats import build_user_url
from sidelane_contracts.services import SERVICES
from tests.harness.api import assert_created, build_orders_connector, call_tool_ok, create_connector
from tests.harness.local import run_sidelane
from tests.harness.polling import wait_until_async
from tests.harness.stack import build_clean_environment
from tests.system.nats_ingress.test_ingress import INGRESS_SUBJECT, build_cloud_event


@pytest.fixture(scope="module")
def stack(start_module_stack):
    stack = start_module_stack(["gateway", "scheduler", "dispatch", "vault"])
    accounts_config = run_sidelane("nats-accounts", "--operator", "acme", "globex").stdout
    head = stack.nats.config.read_text().partition("accounts {")[0]
    head = re.sub(r"NATS_PASSWORD_ORG_DEFAULT.*\n", "", head)
    for org in "acme", "globex":
        password = urlsplit(build_user_url(stack.nats_url, f"org-{org}")).password
        head += f'NATS_PASSWORD_ORG_{org.upper()}: "{password}"\n'
    stack.stop("nats")
    stack.nats.config.write_text(head + accounts_config)
    stack.start("nats")
    return stack


@pytest.fixture(scope="module")
def organizations(stack, wait_until):
    def create(name):
        return stack.create_client(
            assert_created(stack.create_client().post("/organizations", json={"name": name}))["key"]
        )

    wait_until(lambda: stack.create_client().get("/schedules").status_code == 200)
    return create("acme"), create("globex")


@pytest.fixture
async def connect_user(stack):
    """Connects as `user`, recording `messages` on `subject` and the server's `errors`."""
    clients = []

    async def connect(user, subject=None):
        messages, errors = [], []

        async def record_message(message):
            messages.append(message)

        async def record_error(error):
            errors.append(str(error).lower())

        client = await nats.connect(build_user_url(stack.nats_url, user), error_cb=record_error)
        clients.append(client)
        client.messages, client.errors = messages, errors
        if subject:
            await client.subscribe(subject, cb=record_message)
            await client.flush()
        return client

    yield connect
    await asyncio.gather(*(client.close() for client in clients))


def build_auth_headers(api):
    return {"Authorization": f"Bearer {api.key}"}


async def test_external_user_receives_only_its_organisations_events(
    organizations, connect_user, upstream
):
    acme, globex = organizations
    external_client = await connect_user("org-acme", ">")
    for api in globex, acme:
        create_connector(api, upstream.url, "read")
        await wait_until_async(lambda api=api: api.post("/tools/api__read/call").is_success)
    call_tool_ok(acme, "api__read")

    def subjects():
        return {message.subject for message in external_client.messages}

    await wait_until_async(lambda: "sidelane.events.acme.tool.called" in subjects())
    assert all(subject.startswith("sidelane.events.acme.") for subject in subjects())


async def test_external_user_cannot_publish_internally_even_by_reply_subject(
    organizations, connect_user, upstream
):
    acme, _ = organizations
    create_connector(acme, upstream.url, "write")
    operator_client, other_org_client = (
        await connect_user("sidelane", ">"),
        await connect_user("org-globex", ">"),
    )
    external_client = await connect_user("org-acme", ">")
    reply_subjects = [
        "sidelane.events.globex.chosen",
        "sidelane.rpc.vault.chosen",
        "sidelane.notice.chosen",
        "_INBOX.gateway.chosen",
    ]
    for subject in reply_subjects:
        await external_client.publish(subject, b"direct")
        await external_client.publish(
            INGRESS_SUBJECT,
            build_cloud_event({"tool": "api__write"}),
            subject,
            build_auth_headers(acme),
        )

    def get_replied_subjects():
        return {
            item.subject for item in external_client.messages if item.data.startswith(b'{"tool"')
        }

    await wait_until_async(lambda: get_replied_subjects() == set(reply_subjects))
    await asyncio.gather(operator_client.flush(), other_org_client.flush())
    assert not [
        item
        for item in operator_client.messages + other_org_client.messages
        if item.subject in reply_subjects
    ]


async def test_account_accepts_only_its_organisations_keys(organizations, connect_user):
    external_client = await connect_user("org-acme")
    body, headers = build_cloud_event({"tool": "api__t"}), build_auth_headers(organizations[1])
    reply = await external_client.request(INGRESS_SUBJECT, body, 30, headers=headers)
    assert json.loads(reply.data)["code"] == "forbidden"


@pytest.mark.parametrize("service", SERVICES)
async def test_service_cannot_subscribe_to_another_services_requests_or_replies(
    connect_user, service
):
    other = "dispatch" if service == "vault" else "vault"
    client = await connect_user(service)
    subjects = [">", "_INBOX.>", f"_INBOX.{other}.>", f"sidelane.rpc.{other}.*", "sidelane.rpc.>"]
    for subject in subjects:
        await client.subscribe(subject)
    await client.flush()
    await wait_until_async(lambda: len(client.errors) == len(subjects))
    assert all("permissions violation" in error for error in client.errors)


async def test_audit_service_cannot_call_the_vault(connect_user):
    client = await connect_user("audit")
    await client.publish("sidelane.rpc.vault.open", b"")
    await wait_until_async(lambda: "permissions violation" in "".join(client.errors))


def test_command_rejects_an_invalid_organisation_name():
    process = run_sidelane("nats-accounts", "a.>")
    assert (process.returncode, process.stdout) == (1, "")
    assert "organisation" in process.stderr


def test_faststream_example_receives_its_result(stack, organizations, upstream):
    acme, _ = organizations
    assert_created(
        acme.post("/api_connectors", json=build_orders_connector(upstream.url, name="demo_orders"))
    )
    env = {
        "SIDELANE_OUTSIDE_NATS_URL": build_user_url(stack.nats_url, "org-acme"),
        "SIDELANE_KEY": acme.key,
    }
    example = Path(__file__).parents[3] / "examples/order_report.py"
    output = subprocess.check_output(
        [sys.executable, example], env=build_clean_environment() | env, text=True, timeout=60
    )
    status, _, result = output.partition(" ")
    assert status == "completed"
    assert json.loads(result)["structured_content"]["raw_path"].startswith("/v1/accounts/acct-1001")
    assert len(upstream.requests) == 1


async def test_external_user_can_store_its_events_in_a_stream(
    organizations, connect_user, upstream
):
    jetstream = (await connect_user("org-globex")).jetstream(timeout=30)
    await jetstream.add_stream(name="EVENTS", subjects=["sidelane.events.>"])
    create_connector(organizations[1], upstream.url, "kept")
    stored_messages = await (await jetstream.pull_subscribe("sidelane.events.>", "reader")).fetch(
        timeout=30
    )
    assert stored_messages[0].subject.startswith("sidelane.events.globex.")
    assert [item.config.name for item in await jetstream.streams_info()] == ["EVENTS"]
