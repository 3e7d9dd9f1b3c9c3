"""PostgreSQL and MySQL from conda-forge, on loopback, for the query fields."""

import contextlib
import os
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import psycopg2
import pymysql

from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    wait_until_ready,
)

USER, PASSWORD, DATABASE = "forms", "p@ss/w:rd-of-forms", "inventory"
NOBODY_UID = 65534


@contextlib.contextmanager
def _run_database(name, command, directory, connect):
    def is_ready():
        with contextlib.suppress(psycopg2.Error, pymysql.Error), contextlib.closing(connect()):
            return True
        return False

    with ProcessGroup() as group:
        child = ChildProcess(group, name, command, {"PATH": os.defpath}, directory / f"{name}.log")
        child.start()
        try:
            wait_until_ready(name, is_ready, [child])
            with contextlib.closing(connect()) as connection:
                yield connection
        finally:
            stop_processes([child])


@contextlib.contextmanager
def start_postgres():
    """Start PostgreSQL; yield the credential's fields and an open connection."""
    install = partial(install_from_conda_forge, "postgresql")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, port, as_user = Path(temporary_directory), find_free_port(), []
        if os.getuid() == 0:
            # PostgreSQL does not run as root, and no other user can read root's cache.
            install(install_directory := directory / "programs")
            os.chown(directory, NOBODY_UID, NOBODY_UID)
            as_user = [
                "setpriv",
                f"--reuid={NOBODY_UID}",
                f"--regid={NOBODY_UID}",
                "--clear-groups",
            ]
        else:
            install_directory = ensure_cached("postgresql", install)
        (directory / "password").write_text(PASSWORD)
        data = ["-D", directory / "data"]
        auth_options = ["-U", USER, "-A", "scram-sha-256", "--pwfile", directory / "password"]
        initialise = [
            *as_user,
            install_directory / "bin/initdb",
            *data,
            *auth_options,
            "--no-sync",
            "-E",
            "UTF8",
        ]
        subprocess.run([*initialise, "--no-locale"], cwd=directory, check=True, capture_output=True)
        command = [
            *as_user,
            install_directory / "bin/postgres",
            *data,
            "-F",
            "-h",
            LOOPBACK,
            "-p",
            str(port),
        ]
        address = {"host": LOOPBACK, "port": port, "user": USER, "password": PASSWORD}
        connect = partial(psycopg2.connect, dbname="postgres", **address)
        with _run_database(
            "postgres", [*command, "-k", directory], directory, connect
        ) as connection:
            yield address | {"db_type": "postgres", "db_name": "postgres"}, connection
            # SIGINT requests a fast shutdown, which does not wait for pooled connections.
            pid = int((directory / "data/postmaster.pid").read_text().split()[0])
            os.kill(pid, signal.SIGINT)


@contextlib.contextmanager
def start_mysql():
    install_directory = ensure_cached("mysql", partial(install_from_conda_forge, "mysql-server"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, port = Path(temporary_directory), find_free_port()
        program = [
            install_directory / "bin/mysqld",
            "--no-defaults",
            f"--datadir={directory / 'data'}",
        ]
        program += ["--user=root"] if os.getuid() == 0 else []
        program += ["--skip-log-bin", "--performance-schema=off", "--innodb-redo-log-capacity=8M"]
        subprocess.run([*program, "--initialize-insecure"], check=True, capture_output=True)
        (directory / "start.sql").write_text(
            f"CREATE DATABASE {DATABASE};\nCREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON {DATABASE}.* TO {USER};\nDROP USER root@localhost;\n"
        )
        command = [*program, f"--bind-address={LOOPBACK}", f"--port={port}", "--mysqlx=off"]
        command += [f"--socket={directory / 'socket'}", f"--init-file={directory / 'start.sql'}"]
        address = {"host": LOOPBACK, "port": port, "user": USER, "password": PASSWORD}
        connect = partial(pymysql.connect, database=DATABASE, **address)
        with _run_database("mysql", command, directory, connect) as connection:
            yield address | {"db_type": "mysql", "db_name": DATABASE}, connection
