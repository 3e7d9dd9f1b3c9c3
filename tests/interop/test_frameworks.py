"""The recipes of docs/guides/frameworks.md run unchanged, with the real frameworks."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.api import assert_created, build_orders_connector
from tests.harness.fakes.model import FakeModel, build_tool_call_response
from tests.harness.packages import install_from_npm, install_from_pypi
from tests.harness.stack import build_clean_environment
from tests.interop.node import install_node

PAGE = (Path(__file__).parents[2] / "docs/guides/frameworks.md").read_text()
CODE_BLOCK = re.compile(r"^```\w+\n(.*?)^```$", re.M | re.S)
ACCOUNT_ID, CUSTOMER_TOKEN = "acct-1001", "ada-sample-token"
# Some of their dependencies have no build for Python 3.15.
PYTHON = "python3.14"
PYPI_PACKAGES = {
    "openai-agents": ("openai-agents", "0.30.0"),
    "pydantic-ai": ("pydantic-ai-slim", "2.85.0", "[openai,mcp]"),
    "LangChain": (
        *("langchain", "1.7.2", ""),
        ["langchain-openai==1.8.11", "langchain-mcp-adapters==0.3.2"],
    ),
}


def extract_recipe(framework, transport):
    section = PAGE.partition(f"\n## {framework}\n")[2].partition("\n## ")[0]
    return CODE_BLOCK.search(section.partition(f"\n### {transport}\n")[2])[1]


def build_command(framework, recipe, directory):
    """Install `framework`, save `recipe` in `directory`, and return the command that runs it."""
    if framework in PYPI_PACKAGES:
        program = install_from_pypi(*PYPI_PACKAGES[framework], python=PYTHON) / "python"
        script = directory / "recipe.py"
    else:
        program, script = install_node(), directory / "recipe.mjs"
        package = install_from_npm(
            "ai", "7.1.25", ["@ai-sdk/openai@4.0.145", "@ai-sdk/mcp@2.0.122"]
        )
        (directory / "node_modules").symlink_to(package.parent)
    script.write_text(recipe)
    return [program, script]


@pytest.fixture
def model(api, upstream):
    """Declares what the page assumes. The model calls the tool once in each turn."""
    upstream.default = lambda _: {"orders": ["B-7"]}
    call = build_tool_call_response("api__orders", status="open")
    model = FakeModel(call, "First answer.", call, "Second answer.")
    for collection, declaration in {
        "api_connectors": build_orders_connector(upstream.url),
        "models": model.declaration | {"name": "main"},
        "toolsets": {"name": "shop", "tools": ["api__orders"]},
        "agents": {
            "name": "support",
            "model": "main",
            "tools": [{"type": "toolset", "name": "shop"}],
        },
    }.items():
        assert_created(api.post(f"/{collection}", json=declaration))
    yield model
    model.server.close()


@pytest.mark.parametrize("transport", ["Model API", "MCP"])
@pytest.mark.parametrize("framework", [*PYPI_PACKAGES, "Vercel AI SDK"])
def test_recipe_runs_two_turns_with_hidden_values(
    stack, api, upstream, model, tmp_path, framework, transport
):
    command = build_command(framework, extract_recipe(framework, transport), tmp_path)
    environment = build_clean_environment() | {"SIDELANE_URL": stack.url, "SIDELANE_KEY": api.key}
    shell_script = CODE_BLOCK.search(PAGE)[1] + 'exec "$@"'

    process = subprocess.run(
        ["sh", "-c", shell_script, "sh", *command],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=180,
    )

    assert (process.returncode, process.stdout) == (0, "Second answer.\n"), process.stderr
    assert [(request.path, request.headers["Authorization"]) for request in upstream.requests] == [
        (f"/v1/accounts/{ACCOUNT_ID}/orders", f"Bearer {CUSTOMER_TOKEN}")
    ] * 2
    assert "First answer." in str(model.requests[2])
    assert "B-7" in str(model.get_tool_results()[-1])
    assert ACCOUNT_ID not in model.received_text
    assert CUSTOMER_TOKEN not in model.received_text
