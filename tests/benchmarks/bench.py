"""The context of a benchmark case: starts and stops processes, and compares targets."""

import contextlib
import os
import re
import socket
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sidelane_cli.errors import CommandError
from sidelane_cli.local.binaries import FetchError
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    wait_until_ready,
)
from tests.benchmarks.measure import measure_round
from tests.benchmarks.report import Comparison
from tests.harness.local import SidelaneUpProcess
from tests.harness.stack import build_clean_environment

LAYOUTS = "separate", "colocated"
_ANY_ROW = re.compile("")


@dataclass(frozen=True)
class ServerProcess:
    url: str
    pid: int


@contextlib.contextmanager
def open_bench(seconds, rounds, with_peers, loads=(), layout="separate", row_filter=_ANY_ROW):
    with (
        tempfile.TemporaryDirectory(prefix="sidelane-bench-") as directory,
        ProcessGroup() as group,
        contextlib.ExitStack() as cleanup,
    ):
        yield Bench(
            seconds, rounds, with_peers, Path(directory), group, cleanup, loads, layout, row_filter
        )


@dataclass(frozen=True)
class Bench:
    seconds: int
    rounds: int
    with_peers: bool
    directory: Path
    group: ProcessGroup
    cleanup: contextlib.ExitStack
    loads: Sequence[str]
    layout: str
    row_filter: re.Pattern
    figures: dict = field(default_factory=dict)

    def record_figure(self, label, text):
        """Add a row to the summary that follows the last case."""
        self.figures[label] = text

    def start_server(self, name, command, port, env=None, ready=None):
        """Run `command` until the case ends. By default it is ready once `port` is open."""
        log = self.directory / f"{name}-{port}.log"
        command = [str(part) for part in command]
        child = ChildProcess(
            self.group, name, command, build_clean_environment() | (env or {}), log
        )
        self.cleanup.callback(stop_processes, [child])
        child.start()
        try:
            wait_until_ready(name, ready or (lambda: _is_listening(port)), [child])
        except CommandError as error:
            raise CommandError(f"{error}\n{log.read_text(errors='replace')[-2000:]}") from None
        return ServerProcess(f"http://{LOOPBACK}:{port}", child.process.pid)

    def start_upstream(self, handler, *arguments):
        """Serve `handler`, a module-level function, in a separate process: see `upstream.py`."""
        port = find_free_port()
        command = [sys.executable, "-m", "tests.benchmarks.upstream", port]
        command += [f"{handler.__module__}:{handler.__name__}", *arguments]
        return self.start_server(
            "upstream", command, port, {"PYTHONPATH": os.pathsep.join(sys.path)}
        )

    def start_sidelane(self, env=None):
        """Start `sidelane up` in `self.layout`, with `env` and egress to loopback."""
        data_dir = Path(tempfile.mkdtemp(dir=self.directory))
        env = {
            "SIDELANE_EGRESS_ALLOW": f"{LOOPBACK}/32",
            "SIDELANE_COLOCATE": str(self.layout == "colocated").lower(),
        } | (env or {})
        return self.cleanup.enter_context(
            contextlib.closing(SidelaneUpProcess(self.group, data_dir, env=env))
        )

    def start_peers(self, factories, *arguments):
        """Return each `factory(bench, *arguments)`, skipping peers that cannot be installed."""
        targets = []
        for factory in factories if self.with_peers else ():
            try:
                targets.append(factory(self, *arguments))
            except FetchError as error:
                print(f"Skipping a peer: {error}", file=sys.stderr)
        return targets

    def compare_targets(self, title, targets, connections=32):
        """Measure `targets` in interleaved rounds, so that machine noise affects all equally."""
        for target in targets:
            measure_round(target, self.directory, 2, connections)  # Warms up caches and pools.
        rounds = {target.name: [] for target in targets}
        for number in range(1, self.rounds + 1):
            print(f"{title}: round {number} of {self.rounds}", file=sys.stderr)
            for target in targets:
                result = measure_round(target, self.directory, self.seconds, connections)
                rounds[target.name].append(result)
        return Comparison(title, connections, self.seconds, rounds)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
