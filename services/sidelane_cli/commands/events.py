from contextlib import suppress
from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.options import AsJson, Url, complete_tool
lazy from sidelane_cli.remote import event_tail
lazy from sidelane_cli.remote.connection import open_client
lazy from sidelane_cli.remote.output import format_event, print_json, print_message

# The stream sends a heartbeat each second, so a read timeout means a dead connection.
_READ_TIMEOUT_SECONDS = 30


def register_commands(app: typer.Typer) -> None:
    app.command("events")(show_events)
    app.command("trace")(show_trace)


def show_events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stream until Ctrl-C.")] = False,
    last: Annotated[int, typer.Option("--last", "-n", min=0, help="How many past events.")] = 20,
    kind: Annotated[str | None, typer.Option("--type", help="Such as tool.called.")] = None,
    tool: Annotated[
        str | None, typer.Option(help="A tool's name.", autocompletion=complete_tool)
    ] = None,
    outcome: Annotated[str | None, typer.Option(help="ok, error, cancelled or refused.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show audit events, one per line."""
    filters = {"type": kind and kind.removeprefix("sidelane."), "tool": tool, "outcome": outcome}
    with suppress(KeyboardInterrupt), open_client(url, _READ_TIMEOUT_SECONDS) as client:
        for event in (event_tail.follow_events if follow else event_tail.list_latest_events)(
            client, filters, last
        ):
            if as_json:
                print_json(event, indent=None)
            else:
                print_message(f"{format_event(event)} trace={event.trace_id or '-'}")


def show_trace(
    trace_id: Annotated[str | None, typer.Argument(help="By default, the last call's.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show the tool calls, model calls and events of one request."""
    with open_client(url) as client:
        if trace_id is None:
            event_types = "tool.called", "tool.refused", "model.called"
            calls = [event for kind in event_types for event in client.audit(type=kind, limit=1)]
            if not calls:
                raise CommandError("No call has been made yet.")
            trace_id = str(max(calls, key=lambda event: event.time).trace_id)
        trace = client.trace(trace_id)
    if as_json:
        print_json(trace)
        return
    print_message(f"Trace {trace.trace_id}")
    steps = [*trace.tool_calls, *trace.model_calls, *trace.refusals, *trace.events]
    for step in sorted(steps, key=lambda step: step["time"]):
        print_message(format_event(step))
