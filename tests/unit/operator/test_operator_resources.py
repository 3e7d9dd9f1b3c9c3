import asyncio

import pytest
from typer.testing import CliRunner

from sidelane_cli.main import build_app
from sidelane_gateway.app import COLLECTIONS
from sidelane_gateway.declarations.apply.collection_index import CollectionIndex
from sidelane_operator.declarations import ReconcileError, find_secret_references
from sidelane_operator.kinds import KINDS
from sidelane_operator.settings import OperatorSettings
from sidelane_operator.work_queue import WorkQueue
from sidelane_runtime.settings import StartupError, load_settings
from sidelane_validation.evaluation import Scenario

KINDS_BY_NAME = {kind.name: kind for kind in KINDS}
REFERENCE = {"secretKeyRef": {"name": "s", "key": "k"}}


def test_every_declarable_collection_has_a_kind():
    expected = {*CollectionIndex(COLLECTIONS).declarable, "schedules", Scenario.collection}
    assert {kind.collection for kind in KINDS} == expected


@pytest.mark.parametrize(
    ("kind", "spec", "path"),
    [
        (
            "McpServer",
            {"discovery_auth": {"type": "api_key", "value": REFERENCE}},
            "discovery_auth.value",
        ),
        (
            "Alias",
            {"install_values": {"a": {"type": "secret", "value": REFERENCE}}},
            "install_values.a.value",
        ),
        ("User", {"password": REFERENCE}, "password"),
        ("Schedule", {"tool_variable_secrets": {"a": REFERENCE}}, "tool_variable_secrets.a"),
        ("EvalScenario", {"tool_variable_secrets": {"a": REFERENCE}}, "tool_variable_secrets.a"),
    ],
)
def test_reference_is_found_in_a_secret_field(kind, spec, path):
    assert find_secret_references(KINDS_BY_NAME[kind], spec) == [(tuple(path.split(".")), "s", "k")]


@pytest.mark.parametrize(
    "spec",
    [
        {"install_values": {"a": {"type": "string", "value": REFERENCE}}},
        {"install_values": {"a": {"type": "secret", "value": {"$keep": True}}}},
        {"request": {"headers": {"X-Key": REFERENCE}}},
        {"request": {"body": [{"key": REFERENCE}]}},
        {"auth": {"type": "bearer", "token": "literal"}},
    ],
)
def test_misplaced_reference_and_literal_secret_are_rejected(spec):
    with pytest.raises(ReconcileError, match=r"^spec\."):
        find_secret_references(KINDS_BY_NAME["ApiConnector"], spec)


@pytest.mark.parametrize("mapping", ["a", "a=x,a=y", "*=x", "a=../x"])
def test_invalid_namespace_mapping_is_rejected(mapping, monkeypatch, tmp_path):
    monkeypatch.setenv("SIDELANE_URL", "http://localhost")
    monkeypatch.setenv("SIDELANE_OPERATOR_KEYS_DIR", str(tmp_path))
    monkeypatch.setenv("SIDELANE_OPERATOR_NAMESPACES", mapping)
    with pytest.raises(StartupError, match="SIDELANE_OPERATOR_NAMESPACES"):
        load_settings(OperatorSettings)


def test_operator_cannot_share_a_process():
    result = CliRunner().invoke(build_app(), ["serve", "operator", "gateway"])
    assert "Run operator alone" in str(result.exception)


async def test_key_that_is_added_while_active_is_processed_once_more():
    queue = WorkQueue()
    queue.add_key("a")
    assert await queue.take_key() == "a"
    for key in "aab":
        queue.add_key(key)
    assert await queue.take_key() == "b"
    queue.release_key("a")
    assert await asyncio.wait_for(queue.take_key(), 1) == "a" and queue.is_drained
