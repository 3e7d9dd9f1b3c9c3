"""Runs the official conformance suite, and reads its reports."""

import contextlib
import json
import re

import aiohttp
from aiohttp import web

from tests.harness import Upstream
from tests.interop.node import run_node

_SUITE = ("@modelcontextprotocol/conformance", "0.2.0-alpha.12", "dist/index.js")
_REPORT_DIRECTORY = re.compile(r"server-(?P<scenario>.+)-\d{4}-\d\d-\d\dT.*")


@contextlib.contextmanager
def start_authenticating_proxy(url, key):
    """Proxy `url` and add `key`, which the suite cannot send. Nothing else is changed."""

    async def forward_request(request):
        headers = [*request.headers.items(), ("Authorization", f"Bearer {key}")]
        options = {"headers": headers, "data": request.body, "skip_auto_headers": ["Accept"]}
        async with aiohttp.request(request.method, url, **options) as upstream_response:
            response = web.StreamResponse(
                status=upstream_response.status, headers=upstream_response.headers
            )
            await response.prepare(request.raw)
            async for chunk in upstream_response.content.iter_any():
                await response.write(chunk)
            return response

    with contextlib.closing(Upstream()) as server:
        server.on("/mcp", forward_request)
        yield f"{server.url}/mcp"


def list_server_scenarios(directory):
    """Return each scenario's revisions, or `["extension"]`, by its name."""
    output = run_node(*_SUITE, ["list", "--server"], directory).stdout
    return {name: tags.split(",") for name, tags in re.findall(r"- (\S+) \[(.*)\]", output)}


def run_suite(url, revision, directory):
    """Run all scenarios of `revision`, and return each scenario's checks by its name."""
    arguments = ["server", "--url", url, "--requirements", revision, "--output-dir", directory]
    process = run_node(*_SUITE, arguments, directory)
    checks_by_scenario = _read_reports(directory)
    assert checks_by_scenario, process.stdout + process.stderr
    return checks_by_scenario


def run_scenario(url, revision, scenario, directory):
    """Run one scenario, and return its checks."""
    arguments = ["server", "--url", url, "--scenario", scenario, "--spec-version", revision]
    process = run_node(*_SUITE, [*arguments, "--force", "--output-dir", directory], directory)
    checks_by_scenario = _read_reports(directory)
    assert scenario in checks_by_scenario, process.stdout + process.stderr
    return checks_by_scenario[scenario]


def _read_reports(directory):
    return {
        _REPORT_DIRECTORY.fullmatch(path.parent.name)["scenario"]: json.loads(path.read_text())
        for path in directory.rglob("checks.json")
    }
