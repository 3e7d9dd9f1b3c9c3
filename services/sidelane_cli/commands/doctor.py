import typer

from sidelane_cli.remote.options import AsJson, Url
lazy from sidelane_cli.remote.diagnostics import Finding, run_diagnostics
lazy from sidelane_cli.remote.output import print_json, print_table


def register_commands(app: typer.Typer) -> None:
    app.command("doctor")(diagnose_deployment)


def diagnose_deployment(as_json: AsJson = False, url: Url = None) -> None:
    """Check the connection, the key and every service."""
    findings = [finding._asdict() for finding in run_diagnostics(url)]
    print_json(findings) if as_json else print_table(Finding._fields, findings)
    raise typer.Exit(any(finding["result"] == "failed" for finding in findings))
