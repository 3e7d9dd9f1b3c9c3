"""The README and the manual: their examples run against the demo, and their links resolve.

A page's `sh` and `python` blocks run in order, in the directory of one `sidelane up --demo`.

- A block whose first line is a comment `# Needs ...` is not run.
- Nor is one that starts a stack, the tests or the benchmarks.
- A `yaml` block whose first line is a comment with a file's name is saved as that file.
- Example hosts are replaced by a server on loopback, and no other host may be named.
"""

import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Upstream
from tests.harness.binaries import require_binary
from tests.harness.mcp_scripted import ScriptedServer
from tests.harness.stack import build_clean_environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
NOT_RUN = re.compile(r"\A *# Needs |sidelane (up|serve)\b|pytest|-m tests\.|\.ci/run|^task ", re.M)
FILE_NAME = re.compile(r"# (\S+\.yaml)\n")
EXAMPLE_HOST = re.compile(r"https://[\w.-]*\bexample(\.com)?\b")
OTHER_HOST = re.compile(r"\w://(?!127\.0\.0\.1:)")
# A tool that fails, a JSON-RPC error and a failed run all come with the status 200.
FAILURE = re.compile(r'"(is_error|isError)": ?true|"error": ?\{|"status": ?"(failed|error)"')
PRELUDE = """
set -euo pipefail
set -a; . .sidelane/env; set +a
curl() { command curl --fail-with-body --show-error "$@" | tee -a replies; }
"""


@pytest.fixture(scope="module")
def example_host():
    host = Upstream()
    crm = ScriptedServer(host, path="/acme/mcp")
    crm.tools = [{"name": "search", "inputSchema": {"type": "object"}}]
    yield host
    host.close()


@pytest.fixture(scope="module")
def clone_directory(start_module_up, example_host, tmp_path_factory):
    """A directory that simulates a clone in which the demo runs."""
    for program in "bash", "curl", "jq":
        require_binary(program, shutil.which(program))
    clone_directory = tmp_path_factory.mktemp("clone")
    allowed = {"SIDELANE_EGRESS_ALLOW": f"127.0.0.1:{example_host.port}"}
    start_module_up("--demo", data_dir=clone_directory / ".sidelane", env=allowed)
    for name in "deploy", "examples":
        (clone_directory / name).symlink_to(ROOT / name)
    (clone_directory / "run").write_text('#!/bin/sh\nexec "$@"\n')
    (clone_directory / "run").chmod(0o700)
    return clone_directory


def extract_script(page):
    """Build one shell script from `page`. Consecutive Python blocks form one program."""
    blocks = [
        (language, text)
        for language, text in BLOCK.findall(page.read_text())
        if (language in ("sh", "python") and not NOT_RUN.search(text))
        or (language == "yaml" and FILE_NAME.match(text))
    ]
    script = ""
    for language, group in itertools.groupby(blocks, key=lambda block: block[0]):
        texts = [text for _, text in group]
        if language == "sh":
            script += "".join(texts)
        elif language == "python":
            script += f"python - <<'BLOCK'\n{''.join(texts)}BLOCK\n"
        else:
            for text in texts:
                script += f"cat > {FILE_NAME.match(text)[1]} <<'BLOCK'\n{text}BLOCK\n"
    return script


def run_script(script, clone_directory):
    assert not OTHER_HOST.search(script), "An example names a real host."
    env = build_clean_environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    responses_file = clone_directory / "replies"
    responses_file.write_text("")
    process = subprocess.run(
        ["bash", "-c", PRELUDE + script],
        cwd=clone_directory,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
    )
    print(process.stdout, process.stderr)
    return process.returncode == 0 and not FAILURE.search(
        responses_file.read_text() + process.stdout
    )


@pytest.mark.parametrize("page", list(filter(extract_script, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, clone_directory, example_host):
    assert run_script(EXAMPLE_HOST.sub(example_host.url, extract_script(page)), clone_directory)


@pytest.mark.parametrize(
    "request_",
    [
        '"$SIDELANE_URL/nowhere"',
        """"$SIDELANE_URL/tools/api__demo_orders/call" -d '{
           "tool_variables": {"account_id": "acct-1001", "customer_token": "a-wrong-token"}}'""",
    ],
    ids=["http", "tool"],
)
def test_failing_example_is_detected(request_, clone_directory):
    script = f'curl -s -H "Authorization: Bearer $SIDELANE_KEY" {request_} | wc -c\ntrue'
    assert not run_script(script, clone_directory)


def extract_prose(page):
    return BLOCK.sub("", page.read_text())


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", extract_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", extract_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in extract_anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert [
        page.name for page in manual if f"({page.relative_to(ROOT)})" not in readme.read_text()
    ] == []
