import pytest
from pydantic import TypeAdapter

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.parsing import parse_model
from sidelane_validation.auth import Auth, check_auth
from sidelane_validation.oauth_client import OAuthClient

CLIENT = {
    "name": "crm",
    "resource": "https://crm.test/mcp",
    "confirmation": {"type": "application", "url": "https://application.test/confirm"},
}
ENDPOINTS = {"authorization_url": "https://login.test/a", "token_url": "https://login.test/t"}
TOKEN_AUTH = {"token_url": "https://login.test/t", "client_id": "a", "client_secret": "b"}


def parse_client(**overrides):
    fields = {name: value for name, value in (CLIENT | overrides).items() if value is not None}
    client = parse_model(OAuthClient, fields)
    client.check_rules(Limits())
    return client


def test_origins_default_to_that_of_the_resource():
    assert parse_client().allowed_origins == ["https://crm.test:443"]
    assert parse_client(origins=["https://API.test/"]).allowed_origins == ["https://api.test:443"]


@pytest.mark.parametrize(
    ("overrides", "field"),
    [
        ({"confirmation": None}, "confirmation"),
        ({"confirmation": {"type": "none"}}, "confirmation"),
        ({"confirmation": {"type": "application", "url": "http://app.test"}}, "confirmation"),
        ({"confirmation": {"type": "application", "url": "https://app.test#a"}}, "confirmation"),
        (
            {"confirmation": {"type": "issuer", "issuer": "a", "client_id": "b", "scope": "email"}},
            "confirmation",
        ),
        ({"resource": "http://crm.test/mcp"}, "resource"),
        ({"return_url": "javascript:alert(1)"}, "return_url"),
        ({"resource": None, "authorization_server": "https://login.test"}, "origins"),
        ({"origins": ["https://crm.test/v1"]}, "origins"),
        ({"resource": None, "origins": ["https://crm.test"]}, "authorization_server"),
        ({"authorization_url": "https://login.test/a"}, "token_url"),
        (ENDPOINTS, "client_id"),
        ({"client_secret": "b"}, "client_id"),
        ({"client_id": "a", "client_secret": "b"}, "authorization_server"),
        ({"authorization_params": {"redirect_uri": "https://other.test"}}, "authorization_params"),
    ],
)
def test_unsafe_or_incomplete_client_is_rejected(overrides, field):
    with pytest.raises(ServiceError) as caught:
        parse_client(**overrides)
    assert caught.value.field == field


def test_server_digest_is_a_stored_value_that_ignores_secrets_and_scopes():
    digest = parse_client().server_digest
    assert digest == "492a2bfd976e54fb7397c0849efdbef7"
    assert parse_client(scope="more", description="Text.").server_digest == digest
    assert parse_client(client_id="a", **ENDPOINTS).server_digest != digest


@pytest.mark.parametrize(
    "fields",
    [
        {"token_url": "http://login.test/t"},
        {"grant": "on_behalf_of"},
        {"grant": "on_behalf_of", "scope": "a", "resource": "https://crm.test"},
    ],
)
def test_invalid_token_exchange_is_rejected(fields):
    auth = TypeAdapter(Auth).validate_python(
        {"type": "oauth2_token_exchange"} | TOKEN_AUTH | fields
    )
    with pytest.raises(ServiceError):
        check_auth(auth)


def test_client_credentials_are_stored_with_only_the_targets_that_are_set():
    auth = TypeAdapter(Auth).validate_python({"type": "oauth2_client_credentials"} | TOKEN_AUTH)
    assert list(auth.model_dump()) == ["type", "token_url", "client_id", "client_secret", "scope"]
