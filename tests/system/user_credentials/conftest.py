import contextlib

import pytest

from tests.harness import Stack
from tests.harness.api import assert_created
from tests.harness.connections import PUBLIC_URL, FlowBrowser, create_end_user_client
from tests.harness.fakes.authorization_server import FakeAuthorizationServer
from tests.harness.fakes.identity_provider import FakeIdentityProvider

SERVICES = "gateway dispatch dispatch vault vault audit mcp-proxy turns".split()  # noqa: SIM905
SERVICES += ["scheduler", "scheduler"]


@pytest.fixture(scope="package")
def stack(servers, tmp_path_factory):
    """A stack with a public URL, and two replicas of each service that handles tokens."""
    env = {"SIDELANE_PUBLIC_URL": PUBLIC_URL}
    with contextlib.closing(Stack(servers, tmp_path_factory.mktemp("stack"), SERVICES, env)) as own:
        yield own


@pytest.fixture
def server(start_upstream):
    return FakeAuthorizationServer(start_upstream())


@pytest.fixture
def alice(stack, api):
    return create_end_user_client(stack, api, "alice")


@pytest.fixture
def bob(stack, api):
    return create_end_user_client(stack, api, "bob")


@pytest.fixture
def open_browser(stack):
    with contextlib.ExitStack() as cleanup:
        yield lambda account: cleanup.enter_context(FlowBrowser(stack, account))


@pytest.fixture
def provider(api):
    """An identity provider that is registered as the issuer `customers`."""
    with contextlib.closing(FakeIdentityProvider()) as fake:
        body = {"name": "customers", "issuer": fake.url, "audience": "tools"}
        assert_created(api.post("/issuers", json=body))
        yield fake


@pytest.fixture
def create_token_client(stack, provider):
    def create(subject, **claims):
        return stack.create_client(provider.issue_token({"sub": subject, "aud": "tools"}, **claims))

    return create
