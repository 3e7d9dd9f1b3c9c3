"""Locates the server binaries on PATH, or downloads them once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import rattler

from sidelane_cli.errors import CommandError

# After a failed write, an older server can acknowledge events that it never delivers.
MIN_NATS_VERSION = (2, 14)

_MIN_NATS_VERSION_TEXT = ".".join(map(str, MIN_NATS_VERSION))
_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_HOMEBREW_FORMULAS = {"mongod": "mongodb/brew/mongodb-community@8.0", "nats-server": "nats-server"}


class FetchError(Exception):
    """A download or an installation failed."""


def find_mongod() -> Path:
    return Path(shutil.which("mongod") or _find_cached_program("mongod", "mongod", _fetch_mongod))


def find_nats_server() -> Path:
    """Return a server of `MIN_NATS_VERSION` or later, or an older one if none can be fetched."""
    program = "nats-server"
    installed = shutil.which(program)
    if installed and _is_recent_nats(Path(installed)):
        return Path(installed)
    try:
        cache_name = f"{program}-{_MIN_NATS_VERSION_TEXT}"
        return _find_cached_program(program, cache_name, _fetch_recent_nats_server)
    except CommandError as error:
        try:
            fallback = installed or _find_cached_program(
                program, program, unpack_distribution_nats_server
            )
        except CommandError:
            raise error from error.__cause__
        print(
            f"sidelane: NATS {_MIN_NATS_VERSION_TEXT} or later could not be fetched "
            f"({error.__cause__}). Using {fallback}, which can lose events after a full disk.",
            file=sys.stderr,
        )
        return Path(fallback)


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sidelane"


def ensure_cached(name: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`. `populate` runs once, even with concurrent callers."""
    directory = get_cache_directory() / name
    # Installed programs embed their path, so a completion file replaces an atomic rename.
    completion_file = directory / ".complete"
    if completion_file.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (directory.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not completion_file.exists():
            print(f"Fetching {name} into {directory}, once.", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            populate(directory)
            completion_file.touch()
    return directory


def install_from_conda_forge(spec: str, directory: Path) -> None:
    async def install_packages(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, directory, cache_dir=downloads / "packages", execute_link_scripts=False
        )

    with tempfile.TemporaryDirectory(dir=directory.parent) as downloads:
        try:
            asyncio.run(install_packages(Path(downloads)))
        except Exception as error:  # Rattler's errors share no base class.
            raise FetchError(f"conda-forge: {str(error).strip().splitlines()[0]}") from error


def run_package_manager(command: Sequence[str | Path], directory: str | Path) -> str:
    """Return the output of `command`. On failure, raise FetchError with its last stderr line."""
    if not shutil.which(command[0]):
        raise FetchError(f"{command[0]} is not on PATH")
    process = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace"
    )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise FetchError(f"{command[0]}: {last_line}")
    return process.stdout


def get_nats_version(binary: Path) -> tuple[int, ...]:
    """Return the version of `binary`, or an empty tuple if it does not run on this machine."""
    try:
        output = subprocess.run([binary, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return ()
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, match.groups())) if match else ()


def unpack_distribution_nats_server(directory: Path) -> None:
    with _open_apt_workspace() as workspace:
        _unpack_nats_package(workspace, directory)


def _find_cached_program(program: str, name: str, fetch: Callable[[Path], None]) -> Path:
    try:
        return ensure_cached(name, fetch) / "bin" / program
    except (FetchError, OSError) as error:
        raise CommandError(
            f"{program} is not on PATH and could not be fetched ({error}). "
            f"Install it, for example with: brew install {_HOMEBREW_FORMULAS[program]}"
        ) from error


def _fetch_mongod(directory: Path) -> None:
    install_from_conda_forge("mongodb 8.0.*", directory)


def _fetch_recent_nats_server(directory: Path) -> None:
    """Try conda-forge, the distribution's package, and then Debian 14's package."""
    try:
        install_from_conda_forge(f"nats-server >={_MIN_NATS_VERSION_TEXT}", directory)
        return
    except FetchError:
        if not shutil.which("apt-get"):
            raise
    with _open_apt_workspace() as workspace:
        with suppress(FetchError):
            _unpack_nats_package(workspace, directory)
        if not _is_recent_nats(directory / "bin/nats-server"):
            _select_debian_14_source(workspace)
            _unpack_nats_package(workspace, directory)
    if not _is_recent_nats(directory / "bin/nats-server"):
        raise FetchError("Debian 14's nats-server does not run on this machine")


def _is_recent_nats(binary: Path) -> bool:
    return get_nats_version(binary) >= MIN_NATS_VERSION


@contextmanager
def _open_apt_workspace() -> Iterator[Path]:
    """Yield a directory with temporary package lists, so that apt needs no root privileges."""
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "lists/partial").mkdir(parents=True)
        Path(workspace, "apt.conf").write_text(
            f'Dir::State::Lists "{workspace}/lists";\nDir::Cache "{workspace}";\n'
            'Acquire::Languages "none";\n'
        )
        _run_apt(Path(workspace), "update")
        yield Path(workspace)


def _run_apt(workspace: Path, *arguments: str) -> str:
    return run_package_manager(["apt-get", "-c", workspace / "apt.conf", *arguments], workspace)


def _select_debian_14_source(workspace: Path) -> None:
    """Switch `workspace` to Debian 14 on the configured mirror. apt verifies its signed indexes."""
    mirrors = _run_apt(workspace, "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not mirrors.strip():
        raise FetchError("apt has no Debian mirror")
    sources = workspace / "sources.list"
    sources.write_text(f"deb [signed-by={_DEBIAN_KEYRING}] {mirrors.split()[0]} forky main\n")
    with (workspace / "apt.conf").open("a") as config:
        config.write(f'Dir::Etc::SourceList "{sources}";\nDir::Etc::SourceParts "-";\n')
    _run_apt(workspace, "update")


def _unpack_nats_package(workspace: Path, directory: Path) -> None:
    _run_apt(workspace, "download", "nats-server")
    if (package := next(workspace.glob("*.deb"), None)) is None:
        raise FetchError("apt-get downloaded no nats-server package")
    run_package_manager(["dpkg", "-x", package, directory], workspace)
    package.unlink()
    link = directory / "bin/nats-server"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to("../usr/sbin/nats-server")
