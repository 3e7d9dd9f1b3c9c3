"""Extracts the credential from a secret that is a whole `Authorization` header value."""

import re
from base64 import b64decode
from contextlib import suppress

_AUTHORIZATION = re.compile(r"\s*([A-Za-z][\w.+-]*) +(\S+)\s*")
_PARAMETER = re.compile(r'[A-Za-z_-]+="?([^="][^"]*)"?')


def extract_credentials(secret: str) -> list[str]:
    """Return the parts of a `SCHEME token` secret that a server may echo without the scheme."""
    if not (authorization := _AUTHORIZATION.fullmatch(secret)):
        return []
    scheme, token = authorization.groups()
    credentials = [token]
    if parameter := _PARAMETER.fullmatch(token):
        credentials.append(parameter[1])
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            username, _, password = b64decode(token, validate=True).decode().partition(":")
            # An API key is often sent as the username, with an empty password.
            credentials.append(password or username)
    return credentials
