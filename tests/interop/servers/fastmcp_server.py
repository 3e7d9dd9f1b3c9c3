"""A FastMCP server that verifies a JWT on every request. It runs in its own environment.

Arguments: the port, the issuer, the audience and the PEM public key's path.
"""

import sys
from pathlib import Path

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import require_scopes
from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp.server.dependencies import get_access_token

port, issuer, audience, key_path = sys.argv[1:]
verifier = JWTVerifier(public_key=Path(key_path).read_text(), issuer=issuer, audience=audience)
server = FastMCP("billing", instructions="Amounts are in cents.", auth=verifier)


def get_customer():
    return get_access_token().claims["sub"]


@server.tool
def get_invoice(number: int) -> dict[str, str | int]:
    """Return an invoice of the authenticated customer."""
    if number < 1:
        raise ToolError("number must be positive.")
    return {"customer": get_customer(), "number": number}


@server.tool
async def export_invoices(context: Context) -> str:
    """Export two invoices, and report progress."""
    for count in (1, 2):
        await context.report_progress(count, 2, f"Exported for {get_customer()}")
    return "Exported."


@server.resource("billing://account")
def read_account() -> str:
    return f"The account of {get_customer()}"


@server.resource("billing://contract", auth=require_scopes("premium"))
def read_contract() -> bytes:
    return f"The contract of {get_customer()}".encode()


@server.resource("billing://invoices/{number}")
def read_invoice(number: int) -> str:
    return f"Invoice {number} of {get_customer()}"


@server.prompt
def write_reminder(tone: str) -> str:
    return f"Write a {tone} reminder to {get_customer()}."


server.run("http", host="127.0.0.1", port=int(port), show_banner=False)
