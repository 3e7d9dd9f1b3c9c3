"""A fake OAuth authorization server, with an API that accepts its access tokens.

Like a strict server, it rotates refresh tokens and revokes a grant whose token is used twice.
"""

import asyncio
import base64
import hashlib
import secrets
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlencode

import jwt
from aiohttp import web

CLIENT_ID, CLIENT_SECRET = "sidelane", "a-client-secret-of-the-upstream"
ACCOUNT_HEADER = "X-Signed-In-As"
EXCHANGE_GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
ON_BEHALF_OF_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"


@dataclass
class Grant:
    account: str
    client_id: str
    refresh_token: str | None = None
    is_revoked: bool = False


def build_oauth_error(code, status=400, **fields):
    return web.json_response({"error": code, **fields}, status=status)


def parse_form(request):
    return dict(parse_qsl(request.body.decode()))


class FakeAuthorizationServer:
    def __init__(self, upstream):
        self.upstream, self.url = upstream, upstream.url
        self.client_secrets = {CLIENT_ID: CLIENT_SECRET}
        self.access_tokens, self.refresh_tokens, self._codes = {}, {}, {}
        # Every code, token and client secret that this server has generated.
        self.issued_secrets = []
        self.expires_in, self.refresh_delay_seconds = 3600, 0
        self.issues_refresh_tokens = self.rotates_refresh_tokens = True
        self.metadata = {
            "issuer": self.url,
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
            "scopes_supported": ["offline_access"],
        }
        upstream.default = lambda _: web.Response(status=404)
        upstream.on("/.well-known/oauth-authorization-server", lambda _: self.metadata)
        upstream.on("/api", self._handle_api)
        for name, handler in {
            "authorization": self._handle_authorization,
            "token": self.handle_token,
            "revocation": self._handle_revocation,
            "registration": self._handle_registration,
        }.items():
            upstream.on(f"/{name}", handler)
            self.metadata[f"{name}_endpoint"] = f"{self.url}/{name}"

    def list_token_requests(self, grant_type):
        forms = [parse_form(request) for request in self.list_requests("/token")]
        return [form for form in forms if form["grant_type"] == grant_type]

    def list_requests(self, path):
        return [request for request in self.upstream.requests if request.path == path]

    def find_account(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        grant = self.access_tokens.get(token)
        return grant.account if grant and not grant.is_revoked else None

    async def handle_token(self, request):
        form = parse_form(request)
        if (client_id := self._authenticate_client(request)) is None:
            return build_oauth_error("invalid_client", 401)
        if form["grant_type"] == "authorization_code":
            return self._redeem_code(form, client_id)
        if form["grant_type"] == "refresh_token":
            response = self._refresh_grant(form["refresh_token"])
            await asyncio.sleep(self.refresh_delay_seconds)
            return response
        account = client_id
        if subject_token := form.get("subject_token") or form.get("assertion"):
            account = jwt.decode(subject_token, options={"verify_signature": False})["sub"]
        return self._issue_tokens(Grant(account, client_id), has_refresh_token=False)

    def _handle_api(self, request):
        if account := self.find_account(request):
            return {"account": account, "authorization": request.headers["Authorization"]}
        return web.Response(status=401)

    def _handle_authorization(self, request):
        code, query = self._generate_secret("code"), request.query
        self._codes[code] = query, request.headers[ACCOUNT_HEADER]
        response = urlencode({"code": code, "state": query["state"], "iss": self.url})
        return web.Response(status=302, headers={"Location": f"{query['redirect_uri']}?{response}"})

    def _handle_registration(self, request):
        client_id = f"registered-{secrets.token_hex(4)}"
        self.client_secrets[client_id] = secret = self._generate_secret("client-secret")
        client = request.json() | {"client_id": client_id, "client_secret": secret}
        return web.json_response(client, status=201)

    def _handle_revocation(self, request):
        if self._authenticate_client(request) is None:
            return build_oauth_error("invalid_client", 401)
        (self.refresh_tokens | self.access_tokens)[parse_form(request)["token"]].is_revoked = True
        return {}

    def _authenticate_client(self, request):
        form = parse_form(request)
        client_id, secret = form.get("client_id"), form.get("client_secret")
        if header := request.headers.get("Authorization"):
            user_pass = base64.b64decode(header.removeprefix("Basic ")).decode()
            client_id, secret = map(unquote, user_pass.split(":"))
        return client_id if self.client_secrets.get(client_id, "") == secret else None

    def _redeem_code(self, form, client_id):
        query, account = self._codes.pop(form["code"], ({}, None))
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        expected = {
            "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
            "client_id": client_id,
            "redirect_uri": form["redirect_uri"],
            "resource": form.get("resource"),
        }
        if any(query.get(name) != value for name, value in expected.items()):
            return build_oauth_error("invalid_grant")
        grant = Grant(account, client_id)
        return self._issue_tokens(grant, has_refresh_token=self.issues_refresh_tokens)

    def _refresh_grant(self, refresh_token):
        grant = self.refresh_tokens[refresh_token]
        grant.is_revoked |= refresh_token != grant.refresh_token
        if grant.is_revoked:
            return build_oauth_error("invalid_grant")
        return self._issue_tokens(grant, has_refresh_token=self.rotates_refresh_tokens)

    def _issue_tokens(self, grant, *, has_refresh_token):
        tokens = {"access_token": self._generate_secret("access"), "token_type": "Bearer"}
        self.access_tokens[tokens["access_token"]] = grant
        if has_refresh_token:
            tokens["refresh_token"] = grant.refresh_token = self._generate_secret("refresh")
            self.refresh_tokens[grant.refresh_token] = grant
        return tokens | {"expires_in": self.expires_in}

    def _generate_secret(self, label):
        self.issued_secrets.append(f"{label}-{secrets.token_hex(12)}")
        return self.issued_secrets[-1]
