"""Runs npm packages on a supported Node.js version. Both are stored in the user's cache."""

import os
import subprocess
from functools import cache

from tests.harness.nodejs import install_nodejs
from tests.harness.packages import install_from_npm
from tests.harness.stack import build_clean_environment


@cache
def install_node():
    node = install_nodejs()
    # Also for npm, which `install_from_npm` runs.
    os.environ["PATH"] = f"{node}{os.pathsep}{os.environ['PATH']}"
    return node / "node"


def build_node_command(package, version, script):
    return [str(install_node()), str(install_from_npm(package, version) / script)]


def run_node(package, version, script, arguments, directory):
    command = [*build_node_command(package, version, script), *arguments]
    env = build_clean_environment() | {"HOME": str(directory)}
    return subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, timeout=600
    )
