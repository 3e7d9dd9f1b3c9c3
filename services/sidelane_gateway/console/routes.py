"""`/console`. The static files contain no data, so they need no authentication."""

from fastapi import Response
from fastapi.responses import RedirectResponse

from sidelane_core.errors import ServiceError
from sidelane_gateway.console.files import load_static_files
from sidelane_gateway.http.dependencies import HttpContextDep
from sidelane_gateway.http.routing import create_router

_CSP_DIRECTIVES = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "connect")),
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # Trusted Types allow only one HTML sink: the parser of a form's html fields.
    "require-trusted-types-for 'script'",
    "trusted-types inert",
]
_HEADERS = {
    "content-security-policy": "; ".join(_CSP_DIRECTIVES),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",
}

router = create_router(include_in_schema=False)


@router.get("/")
async def redirect_to_console() -> Response:
    return RedirectResponse("/console")


@router.get("/console")
@router.get("/console/{name:path}")
async def read_file(context: HttpContextDep, name: str = "index.html") -> Response:
    file = load_static_files().get(name)
    if file is None:
        raise ServiceError("not_found", "There is no such path.")
    headers = _HEADERS | {"etag": file.etag}
    if file.etag in (context.get_header(b"if-none-match") or ""):
        return Response(status_code=304, headers=headers)
    return Response(file.content, headers=headers, media_type=file.media_type)
