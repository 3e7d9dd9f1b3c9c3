import json
import sys
from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import AsJson, Url
lazy from sidelane import Approval
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.output import print_json, print_message, print_table

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="An approval's id.")]

_COLUMNS = ("id", "status", "tool", "requested_by", "created_at", "message")


def register_commands(app: typer.Typer) -> None:
    approvals = typer.Typer(help="List and decide held tool calls.", no_args_is_help=True)
    approvals.command("list")(list_approvals)
    approvals.command("show")(show_approval)
    approvals.command("approve")(approve_call)
    approvals.command("reject")(reject_call)
    app.add_typer(approvals, name="approvals")


def list_approvals(
    show_all: Annotated[bool, typer.Option("--all", help="Also those not pending.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 100,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """List the pending approvals, newest first."""
    with open_client(url) as client:
        approvals = list(client.approvals.list(status=None if show_all else "pending", limit=limit))
    if as_json:
        print_json(approvals)
        return
    rows = [
        approval | {"requested_by": approval.requested_by["user"] or approval.requested_by["key"]}
        for approval in approvals
    ]
    print_table(_COLUMNS, rows)


def show_approval(approval_id: ApprovalId, url: Url = None) -> None:
    """Show a held call with its arguments, variables and payload_hash, as JSON."""
    with open_client(url) as client:
        _print_approval(client.approvals.get(approval_id))


def approve_call(
    approval_id: ApprovalId,
    payload_hash: Annotated[
        str | None, typer.Option(help="From `show`. Without it, you are shown the call and asked.")
    ] = None,
    url: Url = None,
) -> None:
    """Let a held call run once."""
    with open_client(url) as client:
        if payload_hash is None:
            if not sys.stdin.isatty():
                raise CommandError("Without a terminal, pass the --payload-hash that you reviewed.")
            approval = client.approvals.get(approval_id)
            _print_approval(approval)
            typer.confirm("Approve this call?", abort=True)
            payload_hash = approval.payload_hash or ""
        approval = client.approvals.approve(approval_id, payload_hash)
    print_message(f"Approved {approval.id}, a call of {approval.tool}.")


def reject_call(
    approval_id: ApprovalId,
    reason: Annotated[str, typer.Option(help="The caller or its model reads it.")] = "",
    url: Url = None,
) -> None:
    """Reject a held call."""
    with open_client(url) as client:
        approval = client.approvals.reject(approval_id, reason)
    print_message(f"Rejected {approval.id}, a call of {approval.tool}.")


def _print_approval(approval: Approval) -> None:
    # ASCII escapes expose invisible and right-to-left characters in the arguments.
    print(json.dumps(approval, indent=2, ensure_ascii=True))
