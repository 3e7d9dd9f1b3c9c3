"""Wraps data keys with the transit engine of HashiCorp Vault or OpenBao.

It is called only at startup and after a rotation. The operator configures its address, so the
egress policy for tools does not apply.
"""

import asyncio
import base64
import ssl
from typing import Any

lazy import httpx

from sidelane_core.errors import ServiceError
from sidelane_vault.settings import VaultSettings

_CIPHERTEXT_PREFIX = "vault:"
_TIMEOUT_SECONDS = 5


class TransitKeyWrapper:
    def __init__(self, settings: VaultSettings) -> None:
        self._settings = settings
        self._token = settings.transit_token.get_secret_value()
        self._tls_context = ssl.create_default_context(cafile=settings.transit_ca_file)

    async def wrap_key(self, version: int, key: bytes) -> str:
        plaintext = base64.b64encode(_build_header(version) + key).decode()
        path = self._build_key_path("encrypt")
        response = await self._send_authenticated(path, {"plaintext": plaintext})
        wrapped = _read_field(response, path, "data", "ciphertext")
        # A policy that allows only `encrypt` would otherwise make every data key unreadable.
        if await self.unwrap_key(version, wrapped) != key:
            raise _make_transit_error("cannot decrypt its own ciphertext")
        return wrapped

    async def unwrap_key(self, version: int, wrapped: str) -> bytes | None:
        if not wrapped.startswith(_CIPHERTEXT_PREFIX):
            return None
        path, header = self._build_key_path("decrypt"), _build_header(version)
        response = await self._send_authenticated(path, {"ciphertext": wrapped})
        # The transit key is missing, is another one, or no longer has this key version.
        if response.status_code == 400:
            return None
        plaintext = base64.b64decode(_read_field(response, path, "data", "plaintext"))
        return plaintext.removeprefix(header) if plaintext.startswith(header) else None

    async def renew_token(self) -> None:
        """Extend a periodic token. One that is not renewable gets 400, which is not an error."""
        path = "auth/token/renew-self"
        response = await self._send_request(path, {}, self._token)
        if response.status_code != 400:
            _read_field(response, path, "auth", "client_token")

    def _build_key_path(self, operation: str) -> str:
        return f"{self._settings.transit_mount}/{operation}/{self._settings.transit_key}"

    async def _send_authenticated(self, path: str, body: dict[str, str]) -> httpx.Response:
        if self._token:
            response = await self._send_request(path, body, self._token)
            if response.status_code != 403 or not self._settings.transit_kubernetes_role:
                return response
        self._token = await self._log_in()
        return await self._send_request(path, body, self._token)

    async def _log_in(self) -> str:
        settings = self._settings
        try:
            # Read for each login, because the kubelet replaces the file before it expires.
            jwt = await asyncio.to_thread(settings.transit_kubernetes_token_file.read_text)
        except OSError as error:
            message = f"SIDELANE_TRANSIT_KUBERNETES_TOKEN_FILE cannot be read: {error.strerror}."
            raise ServiceError("unavailable", message) from None
        path = f"auth/{settings.transit_kubernetes_mount}/login"
        body = {"role": settings.transit_kubernetes_role, "jwt": jwt.strip()}
        return _read_field(await self._send_request(path, body), path, "auth", "client_token")

    async def _send_request(
        self, path: str, body: dict[str, str], token: str = ""
    ) -> httpx.Response:
        headers = {"X-Vault-Token": token, "X-Vault-Namespace": self._settings.transit_namespace}
        try:
            async with httpx.AsyncClient(
                verify=self._tls_context, trust_env=False, timeout=_TIMEOUT_SECONDS
            ) as client:
                return await client.post(
                    f"{self._settings.transit_url}/v1/{path}",
                    json=body,
                    headers={name: value for name, value in headers.items() if value},
                )
        except httpx.HTTPError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cause = "untrusted certificate" if is_untrusted else type(error).__name__
            raise _make_transit_error(f"is unreachable ({cause})") from None


def _build_header(version: int) -> bytes:
    """Return the prefix of the plaintext, which binds a wrapped key to its `version`."""
    return b"keyring/%d/" % version


def _read_field(response: httpx.Response, path: str, section: str, name: str) -> str:
    if response.status_code != 200:
        raise _make_transit_error(f"responded to {path} with status {response.status_code}")
    try:
        value: Any = response.json()[section][name]
    except ValueError, KeyError, TypeError:
        value = None
    if not isinstance(value, str):
        raise _make_transit_error(f"responded to {path} without {section}.{name}")
    return value


def _make_transit_error(cause: str) -> ServiceError:
    return ServiceError("unavailable", f"The key service at SIDELANE_TRANSIT_URL {cause}.")
