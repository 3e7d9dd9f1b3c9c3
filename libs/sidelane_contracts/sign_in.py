"""The authorization of a sign-in, and its event."""

from typing import Literal

from sidelane_contracts.base import Empty, Message, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.events import DomainEvent

SignInMethod = Literal["password", "key", "link", "oidc"]


class SignInTried(DomainEvent):
    """A browser signed in, or its password or OIDC code was rejected. `key` may be a user's id."""

    event_type = "sign_in.tried"

    method: SignInMethod
    outcome: Literal["ok", "refused"]


class LoginRequest(Message):
    caller: Caller


# Raises `forbidden` if the user's roles in the forms config do not allow signing in.
AUTHORIZE_LOGIN = Subject("forms", "authorize_login", LoginRequest, Empty)
