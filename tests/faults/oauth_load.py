"""Calls with end users' stored grants, whose access tokens expire every few seconds."""

import time
from collections import defaultdict

from aiohttp import web

from tests.faults.load_request import (
    NUMBER_SCHEMA,
    TOKEN_HEADERS,
    VARIABLE_FIELDS,
    build_call_body,
)
from tests.harness import Upstream
from tests.harness.api import assert_created, create_connector
from tests.harness.connections import (
    USER_AUTH,
    build_oauth_client,
    connect_account,
    create_end_user_client,
)
from tests.harness.fakes.authorization_server import FakeAuthorizationServer

_USERS_PER_ORGANIZATION = 5
_TOKEN_LIFETIME_SECONDS = 4
# Between the rotation and its response, so that a fault finds refreshes in flight.
_REFRESH_DELAY_SECONDS = 0.1


class ExpiringAuthorizationServer(FakeAuthorizationServer):
    """Enforces `expires_in`, and records each redemption of a refresh token."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.expires_in, self.refresh_delay_seconds = (
            _TOKEN_LIFETIME_SECONDS,
            _REFRESH_DELAY_SECONDS,
        )
        self.redemption_times = defaultdict(list)  # By refresh token.
        self._expiry_times = {}  # By `Authorization` header.

    def find_account(self, request):
        expires_at = self._expiry_times.get(request.headers.get("Authorization"), 0)
        return super().find_account(request) if time.time() < expires_at else None

    def _refresh_grant(self, refresh_token):
        self.redemption_times[refresh_token].append(time.time())
        return super()._refresh_grant(refresh_token)

    def _issue_tokens(self, grant, *, has_refresh_token):
        tokens = super()._issue_tokens(grant, has_refresh_token=has_refresh_token)
        self._expiry_times[f"Bearer {tokens['access_token']}"] = time.time() + self.expires_in
        return tokens


class OAuthLoad:
    def __init__(self, load):
        self.server = ExpiringAuthorizationServer(Upstream())
        self.server.upstream.on("/api", self._handle_api)
        self.clients_by_account = {}
        self.mismatches = []  # (request number, the account of its access token)
        self._load = load
        for org, api in enumerate(load.clients):
            assert_created(api.post("/oauth_clients", json=build_oauth_client(self.server)))
            create_connector(
                api,
                f"{self.server.url}/api",
                "oauth",
                parameters=NUMBER_SCHEMA,
                request={"method": "POST", "headers": TOKEN_HEADERS},
                auth=USER_AUTH,
                **VARIABLE_FIELDS,
            )
            for index in range(_USERS_PER_ORGANIZATION):
                # Both organisations have the same end users, with different accounts.
                user = create_end_user_client(load.cluster, api, f"user-{index}")
                account = _build_account_name(org, index)
                connect_account(load.cluster, user, account)
                self.clients_by_account[account] = user

    def send_call(self, request):
        user = self.clients_by_account[get_account(request.n)]
        body = build_call_body(request.n)
        self._load.send_http_request(request, user, "/tools/api__oauth/call", body)

    def close(self):
        self.server.upstream.close()

    async def _handle_api(self, request):
        n, account = request.json()["n"], self.server.find_account(request)
        if account is None:
            return web.Response(status=401)
        if account != get_account(n):
            self.mismatches.append((n, account))
        return await self._load.record_arrival(n, request.headers["X-Token"])


def get_account(n):
    """Return the account at the authorization server for which request `n` is made."""
    return _build_account_name(n % 2, n // 2 % _USERS_PER_ORGANIZATION)


def _build_account_name(org, index):
    return f"user-{index}@org-{org}"
