"""The choice of a nats-server binary."""

import pytest

from sidelane_cli.errors import CommandError
from sidelane_cli.local import binaries


def write_server(directory, version):
    binary = directory / "bin/nats-server"
    binary.parent.mkdir(parents=True)
    binary.write_text(f"#!/bin/sh\necho nats-server: v{version}\n")
    binary.chmod(0o755)
    return binary


def fail_download(spec, directory):
    raise binaries.FetchError("offline")


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(binaries, "install_from_conda_forge", fail_download)


@pytest.fixture(params=["on PATH", "cached"])
def old_server(request, tmp_path):
    if request.param == "on PATH":
        return write_server(tmp_path, "2.10.27")
    return binaries.ensure_cached("nats-server", lambda to: write_server(to, "2.9.10")) / (
        "bin/nats-server"
    )


def test_recent_server_on_path_is_used(tmp_path):
    expected = write_server(tmp_path, "2.14.0")
    assert binaries.find_nats_server() == expected


def test_old_server_is_replaced(old_server, monkeypatch):
    monkeypatch.setattr(
        binaries, "install_from_conda_forge", lambda _, to: write_server(to, "2.15.1")
    )
    assert binaries.get_nats_version(binaries.find_nats_server()) == (2, 15, 1)


def test_old_server_is_used_with_a_warning_if_the_download_fails(old_server, capsys):
    assert binaries.find_nats_server() == old_server
    assert "2.14 or later could not be fetched (offline)" in capsys.readouterr().err


def test_error_names_the_cause_if_there_is_no_server():
    with pytest.raises(CommandError, match=r"could not be fetched \(offline\)"):
        binaries.find_nats_server()
