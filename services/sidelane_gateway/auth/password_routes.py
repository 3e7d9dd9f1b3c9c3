"""`/auth/session/password`: a signed-in user changes their own password."""

from typing import Annotated

from fastapi import Depends, Response
from pydantic import BaseModel, ConfigDict, Field

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.auth.login import get_request_address, issue_session_cookie
from sidelane_gateway.auth.passwords import authenticate_password, find_password_user
from sidelane_gateway.auth.users import USERS
from sidelane_gateway.crud.context import CollectionContextDep
from sidelane_gateway.http.dependencies import AnyCaller, HttpContextDep
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_runtime.records import Record
from sidelane_validation.users import UserAccount, validate_password

_MAX_BODY_BYTES = 32 * 1024

router = create_router(prefix="/auth", tags=["sign-in"])


class PasswordChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    current_password: str = Field(repr=False)
    new_password: str = Field(repr=False)


async def _require_password_user(
    context: CollectionContextDep, caller: AnyCaller
) -> Record[UserAccount]:
    if (user := find_password_user(context.registry, caller)) is None:
        raise ServiceError("forbidden", "Only a user who signed in with a password can change it.")
    return user


@router.put("/session/password", operation_id="change_password", status_code=204)
async def change_password(
    http_context: HttpContextDep,
    context: CollectionContextDep,
    caller: AnyCaller,
    user: Annotated[Record[UserAccount], Depends(_require_password_user)],
    body: Annotated[PasswordChange, BodyOptions(max_bytes=_MAX_BODY_BYTES)],
) -> Response:
    """End the user's sessions, and set the cookie of a new one."""
    validate_password(body.new_password, user.name, "new_password")
    if body.new_password == body.current_password:
        raise make_validation_error("new_password", "The new password equals the current one.")
    runtime, address = http_context.gateway.runtime, get_request_address(http_context)
    try:
        user = await authenticate_password(runtime, user.name, body.current_password, address)
    except ServiceError as error:
        if error.code != "unauthenticated":
            raise
        # A 401 would tell the client that its session has ended.
        raise make_validation_error("current_password", "The current password is wrong.") from None
    # This fails if `user` changed since its password was verified, so a reset is not overwritten.
    record = await USERS.set_password(context, caller, user, body.new_password)
    return await issue_session_cookie(http_context, record, "password", Response(status_code=204))
