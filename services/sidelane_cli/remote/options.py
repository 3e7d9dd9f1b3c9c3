"""Options shared by several commands. Imported at every start, so heavy imports are `lazy`."""

from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from sidelane_cli.errors import CommandError
lazy from sidelane import Client
lazy from sidelane_cli.remote.connection import open_client

READ_ONLY_COLLECTIONS = ("offers", "runs", "tools", "usage")


def list_collection_names(client: Client) -> list[str]:
    collections = client.request("GET", "/collections")["data"]
    return [*collections, "connections", "installations", "schedules", *READ_ONLY_COLLECTIONS]


def resolve_collection(client: Client, word: str) -> str:
    """Resolve `word` to a collection: `connector` and `api-connectors` are `api_connectors`."""
    if "/" in word.strip("/"):
        return word.strip("/")
    names, stem = list_collection_names(client), word.lower().replace("-", "_").strip("/")
    spellings = {stem, f"{stem}s", f"{stem}es"}
    matches = [name for name in names if spellings & {name, name.rpartition("_")[2]}]
    if stem not in names and len(matches) != 1:
        raise CommandError(f"There is no collection {word}. Choose from: {', '.join(names)}.")
    return stem if stem in names else matches[0]


def _make_completer(names: Callable[[Client], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete_name(incomplete: str) -> list[str]:
        try:
            with open_client(None, timeout=2) as client:
                return [name for name in names(client) if name.startswith(incomplete)]
        except CommandError:
            return []

    return complete_name


complete_collection = _make_completer(list_collection_names)
complete_tool = _make_completer(lambda client: (tool.name for tool in client.tools.list()))

Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The gateway's URL. By default SIDELANE_URL, or the stack of `sidelane up`.",
    ),
]
ToolName = Annotated[str, typer.Argument(help="Such as api__orders.", autocompletion=complete_tool)]
ToolArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Its arguments.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Vars = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME[=VALUE]", help="A variable. NAME alone prompts, hidden."),
]
VarsFromEnv = Annotated[
    list[str] | None,
    typer.Option("--var-env", metavar="NAME=ENV", help="A variable from the environment."),
]
