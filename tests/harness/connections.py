"""Test helpers that declare OAuth clients and connect end users' accounts."""

import httpx

from tests.harness.api import assert_created, create_connector, post_call
from tests.harness.fakes.authorization_server import ACCOUNT_HEADER, CLIENT_ID, CLIENT_SECRET

# Never resolved: `FlowBrowser` sends its requests to the stack, and stops at the application.
PUBLIC_URL = "https://sidelane.test"
CONFIRMATION_URL = "https://application.test/confirm"
USER_AUTH = {"type": "oauth2_user", "oauth_client": "crm"}


def build_oauth_client(server, **overrides):
    return {
        "name": "crm",
        "authorization_server": server.url,
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "scope": "orders",
        "origins": [server.url],
        "confirmation": {"type": "application", "url": CONFIRMATION_URL},
    } | overrides


def create_user_connector(api, server, **overrides):
    """Create the OAuth client `crm` and the tool `api__t`, which calls `server`'s API with it."""
    body = build_oauth_client(server, **overrides)
    client = assert_created(api.post("/oauth_clients", json=body))
    create_connector(api, f"{server.url}/api", auth=USER_AUTH)
    return client


def create_end_user_client(stack, api, end_user):
    client = stack.create_client(api.key)
    client.headers["Sidelane-End-User"] = end_user
    return client


def get_connect_url(user, tool="api__t"):
    response = post_call(user, tool)
    assert response.status_code == 403, response.text
    assert response.json()["code"] == "connection_required"
    return response.json()["connect_url"]


class _GatewayTransport(httpx.HTTPTransport):
    """Plays the TLS proxy in front of the gateway. Other requests must be for loopback."""

    def __init__(self, gateway_url):
        super().__init__(verify=False)
        self._gateway_url = gateway_url

    def handle_request(self, request):
        url = httpx.URL(str(request.url).replace(PUBLIC_URL, self._gateway_url, 1))
        assert url.host == "127.0.0.1", url
        forwarded = httpx.Request(request.method, url, headers=request.headers)
        return super().handle_request(forwarded)


class FlowBrowser(httpx.Client):
    """A cookie jar whose user is signed in at the authorization server as `account`."""

    def __init__(self, stack, account):
        transport = _GatewayTransport(stack.url)
        super().__init__(transport=transport, headers={ACCOUNT_HEADER: account}, timeout=60)

    def get_redirect(self, url, method="GET"):
        response = self.request(method, url)
        assert response.is_redirect, response.text
        return response.headers["location"]

    def get_form_action(self, connect_url):
        page = self.get(connect_url)
        assert page.status_code == 200, page.text
        return page.text.partition('action="')[2].partition('"')[0].replace("&amp;", "&")

    def open_link(self, connect_url):
        """Press Continue at `connect_url`, and return the URL that confirms the user."""
        return self.get_redirect(self.get_form_action(connect_url), "POST")

    def get_authorization_url(self, user, connect_url):
        confirmation = post_confirmation(user, self.open_link(connect_url))
        assert confirmation.status_code == 200, confirmation.text
        return self.get_redirect(confirmation.json()["continue_url"])


def post_confirmation(user, confirmation_url):
    """Do what the application's page at `confirmation_url` does for its signed-in `user`."""
    ticket = httpx.URL(confirmation_url).params["ticket"]
    return user.post("/connections/confirm", json={"ticket": ticket})


def connect_account(stack, user, account, connect_url=None):
    if connect_url is None:
        response = user.post("/connections", json={"oauth_client": "crm"})
        assert response.status_code == 200, response.text
        connect_url = response.json()["connect_url"]
    with FlowBrowser(stack, account) as browser:
        page = browser.get(browser.get_authorization_url(user, connect_url), follow_redirects=True)
    assert "Your account is connected" in page.text, page.text
