"""Prevents a form author's secrets from being sent to a user-supplied host."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sidelane_core.masking.encodings import MIN_SECRET_LENGTH
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.lookup_protocol import Credential
from sidelane_forms.js_values import JsonValue, iter_strings

# The author's secrets in one request, each with the stored credential that it belongs to, if any.
SecretOrigins = dict[str, Credential | None]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(r"\w+://[^/?#\n]+(?![^/?#])")


@dataclass(repr=False)
class SecretFlowGuard:
    """Tracks the secrets of one evaluation and checks where they are sent."""

    # The secrets that the result may contain, the author's or the user's.
    secrets: set[str] = field(default_factory=set)
    secret_origins: SecretOrigins = field(default_factory=dict)
    # If user input may be part of a host: returns the expression's text without that input.
    outline: Callable[[], str] | None = None
    # User input that is read outside a helper call, where it cannot be escaped.
    unescaped_inputs: list[str] = field(default_factory=list)
    # The stored credentials that were used, and every secret that was sent to authenticate.
    used_credentials: list[Credential] = field(default_factory=list)
    sent_secrets: set[str] = field(default_factory=set)
    _lookup_results: list[tuple[str, JsonValue]] = field(default_factory=list)

    def track_credential(self, credential: Credential) -> None:
        if credential.password:
            self.secrets.add(credential.password)
            self.secret_origins[credential.password] = credential

    def record_result(self, result: JsonValue, url: str = "") -> None:
        """Record a lookup's `result` as a secret: inside the expression, the user never sees it."""
        self._lookup_results.append((_get_origin(url), result))

    def check_destination(self, url: str, parts: list[str]) -> None:
        if self.outline is None:
            return
        origin = _get_origin(url)
        if origin and re.search(rf"{re.escape(origin)}[/?#\n]", self.outline()):
            return
        secret_credentials = [
            self.secret_origins[secret] for secret in self.secrets if secret in self.secret_origins
        ]
        foreign_texts = iter_strings(
            [
                result
                for result_origin, result in self._lookup_results
                if not result_origin or result_origin != origin
            ]
        )
        if not all(
            credential and _matches_credential_host(credential, url)
            for credential in (*secret_credentials, *self.used_credentials)
        ) or any(
            len(text) >= MIN_SECRET_LENGTH and any(text in part for part in parts)
            for text in foreign_texts
        ):
            raise EvaluationError(
                "a user-supplied host cannot receive the form's secrets,"
                " except a credential stored for that host"
            )


def _get_origin(url: str) -> str:
    match = _ORIGIN.match(url)
    return match[0] if match else ""


def _matches_credential_host(credential: Credential, url: str) -> bool:
    try:
        credential_url, request_url = (
            urlsplit(credential.host if "//" in credential.host else f"//{credential.host}"),
            urlsplit(url),
        )
        same_port = (credential_url.port or credential.port) in (
            None,
            request_url.port or _DEFAULT_PORTS.get(request_url.scheme),
        )
    except ValueError:
        return False
    # URL parsers differ on which part is the host once there is user information.
    same_host = (
        bool(credential_url.hostname)
        and credential_url.hostname == request_url.hostname
        and "@" not in request_url.netloc
    )
    return same_host and same_port and credential_url.scheme in ("", request_url.scheme)
