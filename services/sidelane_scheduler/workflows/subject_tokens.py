"""Passes the JWT of a workflow's caller to its run, without storing it.

The replica that handles the call keeps the token in memory until the call returns. The run stores
only a random handle, with which a worker on any replica requests the token.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sidelane_contracts.composite_tools import (
    SubjectTokenReply,
    SubjectTokenRequest,
    build_subject_token_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.bus import Bus

# A stored name: the entry of the run's secrets that has the handle.
_HANDLE_NAME = "subject_token_handle"


class SubjectTokenStore:
    def __init__(self) -> None:
        self._replica = secrets.token_hex(8)
        self._tokens: dict[str, Secret] = {}

    async def start(self, bus: Bus) -> None:
        await bus.register_handler(build_subject_token_subject(self._replica), self._get_token)

    @contextmanager
    def share_token(self, token: Secret | None) -> Iterator[Mapping[str, Secret]]:
        """Yield the secrets of a run that can fetch `token` until the block exits."""
        if token is None:
            yield {}
            return
        handle = f"{self._replica}.{secrets.token_hex(16)}"
        self._tokens[handle] = token
        try:
            yield {_HANDLE_NAME: Secret(handle)}
        finally:
            del self._tokens[handle]

    async def _get_token(self, request: SubjectTokenRequest) -> SubjectTokenReply:
        return SubjectTokenReply(token=self._tokens.get(request.handle.reveal()))


async def fetch_subject_token(bus: Bus, run_secrets: Mapping[str, Secret]) -> Secret | None:
    """Return the caller's token, or None if the call had none or has returned."""
    if (handle := run_secrets.get(_HANDLE_NAME)) is None:
        return None
    subject = build_subject_token_subject(handle.reveal().partition(".")[0])
    try:
        return (await bus.request(subject, SubjectTokenRequest(handle=handle))).token
    except ServiceError:
        # The replica has stopped. Steps that exchange no token can still run.
        return None
