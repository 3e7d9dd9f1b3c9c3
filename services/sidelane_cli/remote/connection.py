"""Resolves the URL and key. No option accepts a key: other users can read a command line."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sidelane import Client, SidelaneError
from sidelane.client import TIMEOUT_SECONDS
from sidelane_cli.commands.up import DATA_DIR
from sidelane_cli.errors import CommandError


@dataclass(frozen=True)
class ConnectionTarget:
    url: str
    key: str = field(repr=False)
    key_source: str


def find_target(url: str | None) -> ConnectionTarget:
    url, key = url or os.environ.get("SIDELANE_URL"), os.environ.get("SIDELANE_KEY")
    # A script whose key is empty must not fall back to the local admin key.
    if key == "":
        raise CommandError("SIDELANE_KEY is set but empty.")
    if url and key:
        return ConnectionTarget(url, key, "SIDELANE_KEY")
    local = _find_local_target()
    if local and key:
        return ConnectionTarget(local.url, key, "SIDELANE_KEY")
    # The local stack's key is sent only to the local stack.
    if local and (url or local.url).rstrip("/") == local.url:
        return local
    if url:
        raise CommandError("Set SIDELANE_KEY to a key for that URL.")
    raise CommandError("Set SIDELANE_URL and SIDELANE_KEY, or run `sidelane up` in this directory.")


@contextmanager
def open_client(
    url: str | None, timeout: float = TIMEOUT_SECONDS, end_user: str | None = None
) -> Iterator[Client]:
    target = find_target(url)
    try:
        with Client(target.url, target.key, end_user=end_user, timeout=timeout) as client:
            yield client
    except SidelaneError as error:
        raise CommandError(error) from None


def _find_local_target() -> ConnectionTarget | None:
    directories = Path.cwd(), *Path.cwd().parents
    path = next(
        filter(os.path.isfile, (directory / DATA_DIR / "env" for directory in directories)), None
    )
    if path is None:
        return None
    # A file from a cloned repository or another user could contain any URL.
    if path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o077:
        raise CommandError(f"{path} is not used: it must be owned by you, with mode 600.")
    try:
        values = dict(word.split("=", 1) for word in shlex.split(path.read_text("utf-8")))
        return ConnectionTarget(values["SIDELANE_URL"], values["SIDELANE_KEY"], str(path))
    except ValueError, KeyError:
        raise CommandError(f"{path} is corrupt. `sidelane up` regenerates it.") from None
