"""A real identity provider: npm's `oidc-provider`, with dynamic registration and JWT tokens.

A request with `resource` and the scope `tools` gets a JWT for that audience. Refresh tokens rotate.
"""

import json
import os
import subprocess
from pathlib import Path
from unittest import mock

import httpx

from sidelane_cli.local.ports import find_free_port
from tests.harness.nodejs import install_nodejs
from tests.harness.packages import install_from_npm
from tests.harness.polling import wait_until
from tests.harness.stack import build_clean_environment

VERSION = "9.17.0"


class OidcProvider:
    def __init__(self, accounts=None, clients=(), access_token_seconds=600):
        """`accounts` maps a login to its claims. `clients` have RFC 7591 metadata."""
        node_directory, port = install_nodejs(), find_free_port()
        with mock.patch.dict(os.environ, PATH=f"{node_directory}{os.pathsep}{os.environ['PATH']}"):
            package = install_from_npm("oidc-provider", VERSION)
        self.url = f"http://127.0.0.1:{port}"
        options = {"port": port, "accounts": accounts or {}, "clients": clients}
        options["access_token_seconds"] = access_token_seconds
        script = Path(__file__).with_suffix(".mjs")
        self._process = subprocess.Popen(
            [node_directory / "node", script, package, json.dumps(options)],
            env=build_clean_environment(),
        )
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.close()
            raise

    def count_grants(self):
        """Return the number of successful token requests, by grant type."""
        return httpx.get(f"{self.url}/grant_counts", trust_env=False).json()

    def authorize(self, authorization_url, login):
        """Sign in as `login` without a browser, and return the URL of the final redirect."""
        with httpx.Client(trust_env=False) as browser:
            url = httpx.URL(authorization_url)
            while str(url).startswith(f"{self.url}/"):
                is_form = url.path.startswith("/interaction/")
                response = browser.post(url, data={"login": login}) if is_form else browser.get(url)
                assert response.is_redirect, response.text
                url = url.join(response.headers["location"])
        return url

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "oidc-provider exited."
        try:
            return self.count_grants() is not None
        except httpx.TransportError:
            return False
