"""The operator, on a real kube-apiserver and with only the chart's permissions."""

import pytest

from tests.harness.api import call_tool_ok, create_connector, create_key_client
from tests.harness.deploy_tools import run_helm
from tests.harness.operator import PLURALS, start_operator_cluster

pytestmark = pytest.mark.deploy

URL = "https://api.example.com/orders"


def build_reference(name, key="token"):
    return {"secretKeyRef": {"name": name, "key": key}}


@pytest.fixture(scope="module")
def cluster(stack, tmp_path_factory):
    directory, names = tmp_path_factory.mktemp("operator"), ["team-a", "team-b"]
    with start_operator_cluster(
        directory, stack, names, SIDELANE_OPERATOR_RESYNC_SECONDS="1"
    ) as cluster:
        yield cluster


@pytest.fixture
def team(cluster):
    return cluster.namespaces[0]


def test_resource_is_created_edited_broken_and_deleted(team, wait_until):
    team.apply_resource("ApiConnector", "orders", http_url=URL)
    assert team.wait_for_reason("ApiConnector", "orders")["status"] == "True"
    stored = team.api.get("/api_connectors/orders").json()
    assert stored["managed_by"] == "kubernetes:team-a/ApiConnector/orders"

    team.apply_resource("ApiConnector", "orders", http_url=URL, description="Edited.")
    team.wait_for_reason("ApiConnector", "orders")
    team.apply_resource("ApiConnector", "orders", http_url=URL, descripton="Misspelt.")
    condition = team.wait_for_reason("ApiConnector", "orders", "Invalid")
    assert condition["status"] == "False"
    assert condition["message"] == "descripton is not a known field."
    stored = team.api.get("/api_connectors/orders").json()
    assert (stored["version"], stored["description"]) == (2, "Edited.")

    team.delete_resource("ApiConnector", "orders")
    wait_until(lambda: team.read_resource("ApiConnector", "orders") is None)
    assert team.api.get("/api_connectors/orders").status_code == 404


def test_order_of_creation_and_deletion_does_not_matter(team, wait_until):
    team.apply_secret("model", token="fake-key-0001")
    parameters = {"type": "object", "properties": {"q": {"type": "string", "default": None}}}
    resources = {
        "EvalScenario": {"suite": "chain", "name": "says hi", "input": "Hi"},
        "EvalSuite": {"agent": "chain"},
        "Schedule": {"cron": "0 3 1 1 *", "request": {"tool": "workflow__chain"}},
        "Agent": {"model": "chain", "tools": [{"type": "toolset", "name": "chain"}]},
        "Model": {"provider": "anthropic", "api_key": build_reference("model")},
        "Toolset": {"tools": ["alias__chain", {"name": "script__chain", "as": "s"}]},
        "Workflow": {"steps": [{"id": "a", "tool": "alias__chain"}]},
        "Script": {"source": "1", "tools": ["alias__chain"]},
        "Alias": {"tool": "api__chain"},
        "Publication": {"tool": "api__chain", "organizations": []},
        "ApiConnector": {"http_url": URL, "parameters": parameters},
    }
    for kind, spec in resources.items():
        team.apply_resource(kind, "chain", **spec)
    for kind in resources:
        team.wait_for_reason(kind, "chain")
    assert team.api.get("/api_connectors/chain").json()["parameters"] == parameters

    team.apply_resource("ApiConnector", "chain", http_url=URL, description="New.")
    wait_until(lambda: team.api.get("/publications/chain").json()["definition"]["description"])

    team.delete_resource("ApiConnector", "chain")
    assert "aliases/chain" in team.wait_for_reason("ApiConnector", "chain", "Conflict")["message"]
    for kind in list(resources)[-2::-1]:
        team.delete_resource(kind, "chain")
    wait_until(lambda: not any(team.read_resource(kind, "chain") for kind in resources))
    assert not [m for m in team.api.get("/apply/members").json()["data"] if "chain" in m["set"]]


def test_rotated_secret_takes_effect_and_never_leaks(cluster, team, upstream, leaks, wait_until):
    first, second = leaks.create_canary("first"), leaks.create_canary("second")
    leaks.watch_value(team.api.key, "key")
    reference = build_reference("rotated")
    team.apply_resource(
        "ApiConnector",
        "secured",
        http_url=upstream.url,
        auth={"type": "bearer", "token": reference},
        install_values={"sig": {"type": "secret", "value": reference}},
        request={"headers": {"X-Sig": "{$sig}"}},
    )
    team.wait_for_reason("ApiConnector", "secured", "SecretNotFound")
    team.apply_secret("rotated", token=first)
    team.wait_for_reason("ApiConnector", "secured")

    def get_sent_secrets():
        call_tool_ok(team.api, "api__secured")
        headers = upstream.requests[-1].headers
        return headers["Authorization"], headers["X-Sig"]

    assert get_sent_secrets() == (f"Bearer {first}", first)
    team.apply_secret("rotated", token=second)
    wait_until(lambda: get_sent_secrets() == (f"Bearer {second}", second))

    team.apply_resource("Toolset", "readable", tools=[reference])
    assert "not a secret field" in team.wait_for_reason("Toolset", "readable", "Invalid")["message"]
    for spec in (
        {"auth": {"type": "bearer", "token": "literal"}},
        {"install_values": {"sig": {"type": "secret", "value": "literal"}}},
    ):
        response = team.send_manifest("ApiConnector", "literal", spec={"http_url": URL, **spec})
        assert response.status_code >= 400 and not team.read_resource("ApiConnector", "literal")

    for kind, name in ("Secret", "rotated"), ("ApiConnector", "secured"):
        assert "annotations" not in team.read_resource(kind, name)["metadata"]
    locations = {kind: team.http.get(team.build_path(kind)).text for kind in PLURALS}
    locations |= {"events": team.http.get("/api/v1/events").text}
    leaks.assert_no_leaks(also=locations | {"operator log": cluster.log_path.read_text()})


def test_drift_is_repaired(team, wait_until):
    team.apply_resource("ApiConnector", "drift", http_url=URL)
    team.wait_for_reason("ApiConnector", "drift")
    assert team.api.patch("/api_connectors/drift", json={"description": "Manual."}).is_success
    wait_until(lambda: team.api.get("/api_connectors/drift").json()["description"] == "")
    assert team.api.delete("/api_connectors/drift").is_success
    wait_until(lambda: team.api.get("/api_connectors/drift").is_success)


def test_rename_deletes_the_old_declaration_once_it_is_unused(team):
    team.apply_resource("ApiConnector", "renamed", name="old_name", http_url=URL)
    team.apply_resource("Alias", "renamed", tool="api__old_name")
    team.wait_for_reason("Alias", "renamed")
    team.apply_resource("ApiConnector", "renamed", name="new_name", http_url=URL)
    team.wait_for_reason("ApiConnector", "renamed", "Conflict")
    team.apply_resource("Alias", "renamed", tool="api__new_name")
    team.wait_for_reason("ApiConnector", "renamed")
    assert team.api.get("/api_connectors/old_name").status_code == 404


def test_second_resource_with_the_same_name_cannot_change_or_delete_it(team, wait_until):
    team.apply_resource("ApiConnector", "owner", name="shared", http_url=URL)
    team.wait_for_reason("ApiConnector", "owner")
    team.apply_resource("ApiConnector", "second", name="shared", http_url=f"{URL}/2")
    condition = team.wait_for_reason("ApiConnector", "second", "Invalid")
    assert "ApiConnector/owner" in condition["message"]
    team.delete_resource("ApiConnector", "second")
    wait_until(lambda: team.read_resource("ApiConnector", "second") is None)
    assert team.api.get("/api_connectors/shared").json()["http_url"] == URL


def test_namespace_reaches_only_its_own_organisation_and_secrets(stack, cluster, team):
    other = cluster.namespaces[1]
    create_connector(team.api, URL, name="private")
    team.apply_secret("private", token="fake-token-1")
    auth = {"type": "bearer", "token": build_reference("private")}
    other.apply_resource("ApiConnector", "private", http_url=f"{URL}/b", auth=auth)
    other.wait_for_reason("ApiConnector", "private", "SecretNotFound")

    key_path = cluster.keys_directory / other.api.organization["name"]
    key_path.write_text(team.api.key)
    other.apply_resource("ApiConnector", "private", http_url=f"{URL}/b")
    other.wait_for_reason("ApiConnector", "private", "Unauthorized")
    key_path.write_text(create_key_client(stack, other.api, scopes=["manage"]).key)
    other.wait_for_reason("ApiConnector", "private")
    assert team.api.get("/api_connectors/private").json()["http_url"] == URL


@pytest.mark.timing
def test_restart_applies_only_what_changed_meanwhile(cluster, team, wait_until):
    for name in "kept", "removed":
        team.apply_resource("ApiConnector", name, http_url=URL)
        team.wait_for_reason("ApiConnector", name)
    cluster.stop_operator()
    team.delete_resource("ApiConnector", "removed")
    cluster.process.start()
    wait_until(lambda: team.read_resource("ApiConnector", "removed") is None, timeout=60)
    assert team.api.get("/api_connectors/removed").status_code == 404
    assert team.api.get("/api_connectors/kept").json()["version"] == 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"keysSecret": "k"}, "Set operator.namespaces"),
        ({"namespaces": {"a": "a"}}, "Set operator.keysSecret"),
        ({"keysSecret": "k", "namespaces": {"tools": "a"}}, "the release's namespace"),
    ],
)
def test_chart_rejects_an_incomplete_or_unsafe_operator(values, expected):
    values = {"operator": {"enabled": True, **values}}
    assert expected in run_helm("template", "--namespace", "tools", "a", values=values).stderr
