import pytest

from sidelane_gateway.auth.oidc_users import get_claimed_groups
from sidelane_gateway.auth.settings import SignInSettings
from sidelane_runtime.settings import StartupError, load_settings

VALID_SETTINGS = {
    "PUBLIC_URL": "https://sidelane.example/",
    "OIDC_ISSUER": "https://id.example/realms/acme",
    "OIDC_ROLES": " cn=platform = manager, *=forms,",
}


def load_sign_in_settings(monkeypatch, **changes):
    for name, value in (VALID_SETTINGS | changes).items():
        monkeypatch.setenv(f"SIDELANE_{name}", value)
    return load_settings(SignInSettings)


def test_settings_are_normalized(monkeypatch):
    settings = load_sign_in_settings(monkeypatch)
    assert settings.public_url == "https://sidelane.example"
    assert settings.oidc_roles == {"cn=platform": "manager", "*": "forms"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PUBLIC_URL": ""}, "needs SIDELANE_PUBLIC_URL"),
        ({"PUBLIC_URL": "https://example.com/sidelane"}, "must be an origin"),
        ({"OIDC_ISSUER": "http://id.example"}, "must be an https URL"),
        ({"OIDC_ROLES": "platform=admin"}, "GROUP=ROLE pairs"),
        ({"OIDC_ROLES": "manager"}, "GROUP=ROLE pairs"),
        ({"TRUSTED_PROXIES": "ingress"}, "CIDR blocks"),
    ],
)
def test_invalid_setting_fails_startup_with_its_cause(monkeypatch, changes, cause):
    with pytest.raises(StartupError, match=cause):
        load_sign_in_settings(monkeypatch, **changes)


@pytest.mark.parametrize(
    ("claims", "claim", "groups"),
    [
        ({"groups": ["b", "a", 1]}, "groups", ["a", "b"]),
        ({"groups": "a"}, "groups", ["a"]),
        ({"realm_access": {"roles": ["a"]}}, "realm_access.roles", ["a"]),
        ({"https://example.com/groups": ["a"]}, "https://example.com/groups", ["a"]),
        ({"realm_access": "a"}, "realm_access.roles", None),
        ({}, "groups", None),
        ({"groups": []}, "groups", []),
    ],
)
def test_groups_are_read_from_flat_nested_and_url_claims(claims, claim, groups):
    assert get_claimed_groups(claims, claim) == groups
