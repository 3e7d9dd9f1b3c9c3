"""The chart's values for the transit engine."""

import pytest

from sidelane_vault.settings import VaultSettings
from tests.harness.deploy_tools import filter_manifests, get_pod_specs, render_chart

pytestmark = pytest.mark.deploy

TRANSIT = {"url": "https://vault.test:8200", "caSecret": "vault-ca"}


def get_variables(pod):
    return {variable["name"]: variable for variable in pod["containers"][0]["env"]}


def test_only_the_vault_gets_the_token_and_reaches_the_server():
    manifests = render_chart(transit=TRANSIT)
    pods, policies = get_pod_specs(manifests), filter_manifests("NetworkPolicy", manifests)
    variables = get_variables(pods["vault"])

    assert (
        variables["SIDELANE_TRANSIT_TOKEN"]["valueFrom"]["secretKeyRef"]["key"] == "transit-token"
    )
    assert variables["SIDELANE_ENCRYPTION_KEYS"]["valueFrom"]["secretKeyRef"]["optional"]
    assert [name for name, pod in pods.items() if "transit" in str(pod).lower()] == ["vault"]
    assert [name for name, policy in policies.items() if "8200" in str(policy)] == ["vault"]
    assert not filter_manifests("ServiceAccount", manifests)


def test_kubernetes_login_uses_a_projected_token():
    manifests = render_chart(transit=TRANSIT | {"kubernetesRole": "sidelane"})
    pod = get_pod_specs(manifests)["vault"]
    variables = get_variables(pod)
    mounts = {mount["name"]: mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]}

    account = filter_manifests("ServiceAccount", manifests)["vault"]
    assert pod["serviceAccountName"] == account["metadata"]["name"] == "sidelane-vault"
    assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}
    assert variables["SIDELANE_TRANSIT_CA_FILE"]["value"] == f"{mounts['transit-ca']}/ca.crt"
    token_file = variables["SIDELANE_TRANSIT_KUBERNETES_TOKEN_FILE"]["value"]
    assert token_file == f"{mounts['transit-login']}/token"
    settings = {name.removeprefix("SIDELANE_").lower() for name in variables if "TRANSIT" in name}
    assert settings <= VaultSettings.model_fields.keys() - {"transit_token"}
