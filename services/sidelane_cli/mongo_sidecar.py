"""Sets up the MongoDB of the chart's evaluation mode, from a second container in its pod."""

import os
import signal
import sys

from sidelane_cli.errors import CommandError
from sidelane_cli.local.mongo import MongoSetup
from sidelane_cli.local.processes import wait_until_ready


def run_sidecar(port: int, password: str) -> None:
    # Process 1 of a container ignores a signal that has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    setup = MongoSetup(port, password, "the pod's volume")
    try:
        wait_until_ready("MongoDB", setup.advance_setup, [])
    except CommandError as error:
        sys.exit(str(error))
    print("MongoDB is ready.", flush=True)
    # Kubernetes would restart a container that exits.
    signal.pause()


if __name__ == "__main__":
    run_sidecar(int(sys.argv[1]), os.environ["MONGODB_PASSWORD"])
