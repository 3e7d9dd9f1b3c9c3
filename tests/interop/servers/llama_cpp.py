"""llama.cpp's server from conda-forge, on loopback, with a small instruction-tuned model."""

import contextlib
import os
from functools import partial
from pathlib import Path

import httpx

from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge, run_package_manager
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    wait_until_ready,
)
from tests.harness.packages import install_from_pypi

BUILD = "9222"


def _convert_model(directory):
    programs = install_from_pypi("gguf", "0.19.0", "", ["huggingface-hub"], python="python3.14")
    script = Path(__file__).with_name("convert_to_gguf.py")
    run_package_manager([programs / "python", "-P", script, directory / "model.gguf"], directory)


@contextlib.contextmanager
def start_llama_server(log_path):
    """Start the server, and yield its URL."""
    install = partial(install_from_conda_forge, f"llama.cpp =={BUILD} cpu*")
    program = ensure_cached("llama.cpp", install) / "bin/llama-server"
    model_path = ensure_cached("smollm2-135m-instruct", _convert_model) / "model.gguf"
    port = find_free_port()
    url = f"http://{LOOPBACK}:{port}"
    command = [program, "--model", model_path, "--host", LOOPBACK, "--port", str(port)]
    command += ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--offline"]

    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    with ProcessGroup() as group:
        child = ChildProcess(group, "llama-server", command, {"PATH": os.defpath}, log_path)
        child.start()
        try:
            wait_until_ready("llama-server", is_ready, [child])
            yield url
        finally:
            stop_processes([child])
