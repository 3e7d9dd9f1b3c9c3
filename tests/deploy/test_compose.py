"""Checks of the Compose file that need no container engine."""

import re
import subprocess

import yaml

from sidelane_cli.local import binaries
from tests.deploy.backing_services import generate_nats_accounts
from tests.harness.cluster import MONGO_PARAMETER, MONGO_SETTINGS, NATS_PINGS
from tests.harness.deploy_tools import DEPLOY, SERVICES, generate_secrets

TEXT = (DEPLOY / "compose/compose.yaml").read_text()
CONTAINERS = yaml.safe_load(TEXT)["services"]
RUNNER_TEXT = (DEPLOY / "compose/mcp-runner.yaml").read_text()


def find_required_variables(part):
    return set(re.findall(r"\$\{(\w+):\?\}", str(part)))


def test_every_secret_is_required_and_randomly_generated():
    first, second = generate_secrets(), generate_secrets()
    assert find_required_variables(TEXT + RUNNER_TEXT) == set(first)
    assert len({*first.values(), *second.values()}) == 2 * len(first)


def test_container_receives_only_its_service_secrets():
    service_secrets = {"gateway": {"SIDELANE_ADMIN_KEY"}, "vault": {"SIDELANE_ENCRYPTION_KEYS"}}
    for service in SERVICES:
        container = CONTAINERS[service]
        nats = f"NATS_PASSWORD_{service.upper().replace('-', '_')}"
        assert find_required_variables(container) == {
            "MONGODB_PASSWORD",
            nats,
            *service_secrets.get(service, ()),
        }
        assert container["command"] == ["serve", service] and container["read_only"]


def test_runner_has_only_its_token_and_shares_a_network_only_with_the_proxy():
    containers = yaml.safe_load(RUNNER_TEXT)["services"]
    assert find_required_variables(containers["mcp-runner"]) == {"SIDELANE_MCP_RUNNER_TOKEN"}
    assert {name: container["networks"] for name, container in containers.items()} == {
        "mcp-runner": ["mcp-runner"],
        "mcp-proxy": ["default", "mcp-runner"],
    }
    assert "ports" not in containers["mcp-runner"] and "mcp-runner" not in TEXT


def test_drain_timeouts_match_the_chart():
    chart = yaml.safe_load((DEPLOY / "helm/sidelane/values.yaml").read_text())
    for service in SERVICES:
        drain = (chart["defaults"] | chart["services"][service])["drainSeconds"]
        assert CONTAINERS[service]["environment"]["SIDELANE_DRAIN_SECONDS"] == str(drain)
        assert int(CONTAINERS[service]["stop_grace_period"].removesuffix("s")) > 2 * drain


def test_only_the_gateway_is_published_and_only_on_loopback():
    published = {
        name: container["ports"] for name, container in CONTAINERS.items() if "ports" in container
    }
    assert published == {"gateway": ["127.0.0.1:8080:8080"]}


def test_server_settings_match_the_manual_and_the_fault_tests():
    compose = TEXT + (DEPLOY / "compose/nats.conf").read_text()
    manual = (DEPLOY.parent / "docs/operations/reliability.md").read_text()
    for setting in NATS_PINGS, MONGO_PARAMETER, *(f"{k}: {v}" for k, v in MONGO_SETTINGS.items()):
        assert setting in compose and setting in manual


def test_nats_accepts_its_configuration(tmp_path):
    text = (DEPLOY / "compose/nats.conf").read_text()
    if b"v2.9." in subprocess.check_output([binaries.find_nats_server(), "--version"]):
        # The Compose file runs a later version. 2.10 introduced this setting.
        text = text.replace(", sync_interval: always", "")
    config = tmp_path / "nats.conf"
    config.write_text(text)
    (tmp_path / "accounts").mkdir()
    (tmp_path / "accounts/accounts.conf").write_text(generate_nats_accounts())
    secrets = generate_secrets()
    env = {name: secrets[name] for name in CONTAINERS["nats"]["environment"]}
    check = [binaries.find_nats_server(), "-t", "--config", config]
    process = subprocess.run(check, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
