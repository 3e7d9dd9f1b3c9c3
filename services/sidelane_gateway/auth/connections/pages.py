"""The HTML pages that an end user sees while connecting an account. They have no script."""

import base64
import hashlib
from html import escape

from fastapi.responses import HTMLResponse, RedirectResponse

from sidelane_core.errors import ServiceError
from sidelane_gateway.http.context import HttpContext
from sidelane_runtime.records import Record
from sidelane_validation.oauth_client import OAuthClient

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:1rem/1.5 system-ui,sans-serif;max-width:32rem;margin:4rem auto;padding:0 1rem}"
    "dt{font-weight:600}dd{margin:0 0 .75rem;overflow-wrap:anywhere}"
    "button{font:inherit;padding:.5rem 1.5rem}"
)
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    # A URL of the flow can contain a ticket or an authorization code.
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def render_consent_page(client: Record[OAuthClient], action_url: str) -> HTMLResponse:
    spec = client.spec
    facts = {
        "Requested by": client.org,
        "Purpose": spec.description,
        "Used at": ", ".join(origin.removesuffix(":443") for origin in spec.allowed_origins),
        "Permissions": spec.scope,
    }
    rows = "".join(f"<dt>{name}<dd>{escape(text)}" for name, text in facts.items() if text)
    return _render_page(
        f"Connect your account for {client.name}",
        f"<p>Tools will act with your account until you revoke the connection.</p><dl>{rows}</dl>"
        f'<form method="post" action="{escape(action_url)}"><button>Continue</button></form>',
    )


def render_success_page() -> HTMLResponse:
    return _render_page("Your account is connected", "<p>You can close this page.</p>")


def make_redirect(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303, _HEADERS)


async def write_error_page(context: HttpContext, error: ServiceError) -> None:
    page = _render_page("Your account was not connected", f"<p>{escape(error.summary)}</p>")
    headers = [(name.encode(), value.encode()) for name, value in _HEADERS.items()]
    await context.send_response(
        error.status, bytes(page.body), b"text/html; charset=utf-8", headers
    )


def _render_page(title: str, body: str) -> HTMLResponse:
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<main><h1>{escape(title)}</h1>{body}</main></html>",
        headers=_HEADERS,
    )
