"""Receives an upload for a form's file field, and forwards it to the forms service."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from pydantic import Field, PositiveInt
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from sidelane_contracts.forms import FORM_TIMEOUT_SECONDS, TOOL_PREFIX
from sidelane_contracts.forms_api.responses import UploadedFile
from sidelane_contracts.jobs import STORE_UPLOAD, Upload
from sidelane_core.errors import ServiceError
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.http.dependencies import Authenticated, HttpContextDep
from sidelane_runtime.settings import EnvironmentSettings, load_settings

# Allowance for the multipart boundaries and headers around an uploaded file.
_MULTIPART_OVERHEAD_BYTES = 16 * 1024


class UploadSettings(EnvironmentSettings):
    max_upload_bytes: PositiveInt = Field(
        32 * 1024 * 1024, description="Bytes in a file that is uploaded for a form."
    )


async def upload_file(context: HttpContextDep, identity: Authenticated) -> UploadedFile:
    """Upload one file as multipart/form-data. Use the response as the value of a file field."""
    caller = identity.caller
    if not caller.can_call_tool(f"{TOOL_PREFIX}launch_job"):
        raise ServiceError("forbidden", "This key may not launch jobs.")
    max_bytes = load_settings(UploadSettings).max_upload_bytes
    too_large_error = ServiceError(
        "too_large", f"A file may have {max_bytes} bytes (SIDELANE_MAX_UPLOAD_BYTES)."
    )
    try:
        file = await _parse_uploaded_file(
            context, await context.read_body(max_bytes + _MULTIPART_OVERHEAD_BYTES)
        )
    except ServiceError as error:
        raise too_large_error if error.code == "too_large" else error from None
    data = await file.read()
    await file.close()
    if len(data) > max_bytes:
        raise too_large_error
    media_type = file.content_type or "application/octet-stream"
    upload = Upload(caller=caller, name=file.filename or "", media_type=media_type, data=data)
    reply = await context.gateway.runtime.bus.request(STORE_UPLOAD, upload, FORM_TIMEOUT_SECONDS)
    return UploadedFile.model_validate_json(reply.data)


async def _parse_uploaded_file(context: HttpContext, body: bytes) -> UploadFile:
    async def iter_body() -> AsyncGenerator[bytes]:
        yield body

    with suppress(MultiPartException, ValueError, KeyError):
        parts = await MultiPartParser(
            Headers(scope=context.scope), iter_body(), max_files=1
        ).parse()
        if files := [part for part in parts.values() if isinstance(part, UploadFile)]:
            return files[0]
    raise ServiceError("malformed", "Send one file as multipart/form-data.")
