import subprocess
import sys
from pathlib import Path

LIBS = Path(__file__).parents[3] / "libs"

TYPE_CHECK_SOURCE = """
from collections.abc import Iterator
from typing import assert_type
from sidelane import AsyncClient, Client, NewKey, Record, Run, ToolResult

assert_type(Client().call("t", variables={"a": 1}), ToolResult)
assert_type(Client().collection("agents").list(), Iterator[Record])
assert_type(Client().keys.create({}), NewKey)
Client().call("t", variables={"a": []})  # type: ignore[dict-item]
Client().call("t").typo  # type: ignore[attr-defined]

async def main(client: AsyncClient) -> None:
    assert_type(await client.runs.wait("id"), Run)
    async for record in client.collection("agents").list():
        assert_type(record.version, int)
"""


def list_loaded_packages(code):
    script = f"import sys; {code}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return {name.partition(".")[0] for name in output.split()}


def test_the_client_loads_no_server_code():
    loaded = list_loaded_packages("from sidelane import Client, AsyncClient")
    assert not [name for name in loaded if name.startswith("sidelane_")]
    assert not loaded & {"pydantic", "fastapi", "nats", "pymongo"}


def test_help_imports_no_heavy_packages():
    loaded = list_loaded_packages("from sidelane_cli.main import build_app; build_app()")
    assert not loaded & {"httpx", "pydantic", "yaml", "rich", "fastapi", "nats"}


def test_type_checker_distinguishes_sync_and_async_clients(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "-c", TYPE_CHECK_SOURCE]
    env = {"MYPYPATH": str(LIBS)}
    process = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
