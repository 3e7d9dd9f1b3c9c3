"""Digests that identify a request in storage without containing its values."""

from sidelane_core.errors import ServiceError
from sidelane_forms.context import RequestContext
from sidelane_forms.js_values import JsonValue, hash_json, to_canonical_json


async def compute_request_digest(
    context: RequestContext, request: JsonValue, redacted: JsonValue
) -> str:
    """Return a digest of `request`. `redacted` is `request` without its secrets.

    If they differ, the digest is keyed, so that it cannot be used to test guesses.
    """
    if request != redacted:
        try:
            return await context.forms.compute_digest(to_canonical_json(request))
        except ServiceError as error:
            # Without an encryption key, no job can contain a secret.
            if error.code != "no_encryption_key":
                raise
    return hash_json(redacted)
