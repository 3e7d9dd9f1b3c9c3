"""A fake OpenID Connect provider on loopback. It signs in the user in `user_claims`."""

import base64
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, urlencode

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness import Upstream

CLIENT_ID, CLIENT_SECRET = "console", "a-client-secret-for-tests"
ROLES = "platform=manager, developers=developer, staff=forms"


def build_user_claims(*groups, **claims):
    name = f"person-{secrets.token_hex(4)}"
    return {"sub": f"id-of-{name}", "preferred_username": name, "groups": groups, **claims}


class FakeIdentityProvider:
    def __init__(self):
        self.server = Upstream()
        self.url = self.server.url
        self.user_claims = None
        self.secret = CLIENT_SECRET
        self._codes = {}
        self.rotate_signing_key()
        self.server.on("/.well-known/openid-configuration", self._handle_discovery)
        self.server.on("/keys", self._handle_jwks)
        self.server.on("/authorize", self._handle_authorize)
        self.server.on("/token", self._handle_token)

    def configure_gateway(self, stack):
        """Restart `stack`'s gateway with OIDC settings; its public URL depends on its port."""
        stack.stop("gateway")
        stack.start("gateway", self._build_settings(stack.url))
        return stack

    def _build_settings(self, url):
        return {
            "SIDELANE_PUBLIC_URL": url,
            "SIDELANE_OIDC_ISSUER": self.url,
            "SIDELANE_OIDC_CLIENT_ID": CLIENT_ID,
            "SIDELANE_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "SIDELANE_OIDC_ROLES": ROLES,
        }

    def rotate_signing_key(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)

    def issue_token(self, claims, key=None, algorithm="RS256", **overrides):
        now = int(time.time())
        payload = {"iss": self.url, "iat": now, "exp": now + 600} | claims | overrides
        payload = {name: value for name, value in payload.items() if value is not None}
        key = None if algorithm == "none" else jwt.Key.load(key or self.key, algorithm)
        return jwt.encode(payload, key, algorithm, {"kid": self.key_id})

    def close(self):
        self.server.close()

    def _handle_discovery(self, _):
        paths = {
            "jwks_uri": "keys",
            "authorization_endpoint": "authorize",
            "token_endpoint": "token",
        }
        endpoints = {name: f"{self.url}/{path}" for name, path in paths.items()}
        methods = ["client_secret_post", "client_secret_basic"]
        return endpoints | {"issuer": self.url, "token_endpoint_auth_methods_supported": methods}

    def _handle_jwks(self, _):
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {"keys": [public | {"kid": self.key_id, "use": "sig"}]}

    def _handle_authorize(self, request):
        code = secrets.token_hex(8)
        self._codes[code] = request.query
        redirect_query = urlencode({"code": code, "state": request.query["state"]})
        location = f"{request.query['redirect_uri']}?{redirect_query}"
        return web.Response(status=302, headers={"Location": location})

    def _handle_token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        authorization_query = self._codes.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        client = base64.b64encode(f"{CLIENT_ID}:{self.secret}".encode()).decode()
        # Like a strict provider, accept only the client's registered authentication method.
        if request.headers.get("Authorization") != f"Basic {client}" or "client_id" in form:
            return web.json_response({"error": "invalid_client"}, status=401)
        if (
            authorization_query.get("code_challenge")
            != base64.urlsafe_b64encode(digest).decode().rstrip("=")
            or authorization_query["redirect_uri"] != form["redirect_uri"]
        ):
            return web.json_response({"error": "invalid_grant"}, status=400)
        return {
            "access_token": secrets.token_hex(8),
            "id_token": self.issue_token(
                {"aud": CLIENT_ID, "nonce": authorization_query["nonce"]} | self.user_claims
            ),
        }
