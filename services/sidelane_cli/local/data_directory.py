"""The data directory: its locks and its generated secrets."""

import contextlib
import fcntl
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NotRequired, TypedDict

from sidelane_cli.errors import CommandError
from sidelane_cli.local.files import write_private_file
from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup
from sidelane_cli.local.services import generate_admin_key, generate_encryption_key


def generate_password() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True, repr=False)
class LocalSecrets:
    admin_key: str
    encryption_key: str
    nats_password: str
    mongo_password: str
    nats_port: int = 0
    mongo_port: int = 0


class SecretsFile(TypedDict):
    """The content of `secrets.json`. Every key is a stored name and must not change."""

    admin_key: str
    encryption_key: str
    nats_password: str
    mongo_password: str
    nats_port: NotRequired[int]
    mongo_port: NotRequired[int]


def _decode_secrets(document: SecretsFile) -> LocalSecrets:
    return LocalSecrets(
        admin_key=document["admin_key"],
        encryption_key=document["encryption_key"],
        nats_password=document["nats_password"],
        mongo_password=document["mongo_password"],
        nats_port=document.get("nats_port", 0),
        mongo_port=document.get("mongo_port", 0),
    )


def _encode_secrets(values: LocalSecrets) -> SecretsFile:
    return {
        "admin_key": values.admin_key,
        "encryption_key": values.encryption_key,
        "nats_password": values.nats_password,
        "mongo_password": values.mongo_password,
        "nats_port": values.nats_port,
        "mongo_port": values.mongo_port,
    }


def create_data_directory(directory: Path) -> None:
    if not directory.exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The directory contains keys, and is often inside a repository.
        (directory / ".gitignore").write_text("*\n")


@contextlib.contextmanager
def lock_data_directory(directory: Path) -> Iterator[ProcessGroup]:
    """Lock `directory` for this process, and yield the process group for its children."""
    with contextlib.ExitStack() as exit_stack:
        try:
            create_data_directory(directory)
            owner_lock = exit_stack.enter_context((directory / "up.lock").open("w"))
            processes_lock = exit_stack.enter_context((directory / "processes.lock").open("w"))
            fcntl.flock(owner_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                f"Another `sidelane up` is using {directory}. Stop it, or use another --data-dir."
            ) from None
        except OSError as error:
            raise CommandError(f"Cannot use {directory} for data: {error.strerror}.") from error
        # After a SIGKILL, this blocks until the previous run's servers have exited.
        fcntl.flock(processes_lock, fcntl.LOCK_EX)
        yield exit_stack.enter_context(ProcessGroup(hold=[processes_lock.fileno()]))


def create_private_subdirectory(directory: Path, name: str) -> Path:
    """Create `name` with mode 700, because `directory` may be readable by other users."""
    (directory / name).mkdir(mode=0o700, exist_ok=True)
    return directory / name


def load_secrets(directory: Path) -> LocalSecrets:
    """Load or generate the secrets in `directory`. The stored ports are reused if free."""
    path = directory / "secrets.json"
    try:
        local_secrets = _decode_secrets(json.loads(path.read_bytes()))
    except FileNotFoundError:
        if (directory / "mongodb").exists():
            raise CommandError(
                f"{path} is missing, and the data beside it cannot be opened without it."
            ) from None
        local_secrets = LocalSecrets(
            generate_admin_key(),
            generate_encryption_key(),
            generate_password(),
            generate_password(),
        )
    except ValueError, TypeError, KeyError:
        raise CommandError(f"{path} is damaged. Restore it from a backup.") from None
    local_secrets = replace(
        local_secrets,
        nats_port=find_free_port(local_secrets.nats_port or None),
        mongo_port=find_free_port(local_secrets.mongo_port or None),
    )
    write_private_file(path, json.dumps(_encode_secrets(local_secrets), indent=2) + "\n")
    return local_secrets
