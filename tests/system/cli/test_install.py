"""The project as a user gets it: installed into a fresh environment, outside the checkout."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, stop_processes
from tests.harness.stack import build_clean_environment

ROOT = Path(__file__).parents[3]
PAGES = ["/console", "/docs"]
CONSOLE_DIRECTORY = ROOT / "services/sidelane_gateway/console/static"
SCRIPT_DECLARATION = "scripts: [{name: sum, source: '40 + 2'}]"
CLIENT_SCRIPT = """
import pathlib, sys, sidelane
assert pathlib.Path(sidelane.__file__).is_relative_to(sys.prefix)
assert pathlib.Path(sidelane.__file__).with_name("py.typed").exists()
print(sidelane.Client(*sys.stdin.read().split()).status().organization)
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("source", "colocate"), [("wheel", "false"), ("git", "true")])
def test_the_installed_project_runs_its_demo(source, colocate, tmp_path, wait_until):
    """From git, it is the last commit that is installed, with the extra `ansible`."""
    env = {name: value for name, value in build_clean_environment().items() if name != "PYTHONPATH"}
    env["SIDELANE_COLOCATE"] = colocate
    python, sidelane = (str(tmp_path / "venv/bin" / name) for name in ("python", "sidelane"))

    def run_command(*command, stdin=None):
        process = subprocess.run(
            command, cwd=tmp_path, env=env, input=stdin, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_command(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        run_command(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", ".", ROOT)
        (package,) = tmp_path.glob("sidelane-*.whl")
    else:
        commit = run_command("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        package = f"sidelane[ansible] @ git+{ROOT.as_uri()}@{commit}"
    run_command(python, "-m", "pip", "install", package)

    with ProcessGroup() as group, contextlib.ExitStack() as cleanup, contextlib.chdir(tmp_path):
        command = [sidelane, "up", "--demo", "--port", str(find_free_port())]
        up = ChildProcess(group, "up", command, env, tmp_path / "up.log")
        cleanup.callback(stop_processes, [up])
        up.start()
        wait_until(lambda: "Ctrl-C" in up.log.read_text() or not up.is_running, timeout=300)
        assert up.is_running, up.log.read_text()
        assert "A person approves" in up.log.read_text()
        if source == "git":
            assert "job 1: success" in up.log.read_text()

        assert {
            finding["result"] for finding in json.loads(run_command(sidelane, "doctor", "--json"))
        } == {"ok"}
        assert "api__demo_" in run_command(sidelane, "get", "tools")
        apply_output = run_command(
            sidelane, "apply", "-f", "-", stdin=run_command(sidelane, "export")
        )
        assert "0 created, 0 updated" in apply_output
        run_command(sidelane, "apply", "-f", "-", stdin=SCRIPT_DECLARATION)
        assert run_command(sidelane, "call", "script__sum").strip() == "42"
        local = dict(line.split("=", 1) for line in Path(".sidelane/env").read_text().split())
        url, key = local["SIDELANE_URL"], local["SIDELANE_KEY"]
        assert run_command(python, "-c", CLIENT_SCRIPT, stdin=f"{url} {key}") == "default\n"
        for page in PAGES:
            response = httpx.get(url + page, follow_redirects=True, trust_env=False)
            assert response.is_success and "<html" in response.text.lower()
        with httpx.Client(base_url=f"{url}/console", trust_env=False) as console:
            for path in CONSOLE_DIRECTORY.rglob("*.js"):
                response = console.get(path.relative_to(CONSOLE_DIRECTORY).as_posix())
                assert response.is_success, path
