import json
import random

import pytest

from sidelane_mcp_runner.config import load_config, normalize_name
from sidelane_mcp_runner.jsonc import parse_jsonc
from sidelane_runtime.settings import StartupError
from sidelane_validation.mcp.server import McpServer

ENVIRONMENT = {"HOME": "/home/operator", "API_KEY": "secret-value", "SIDELANE_X": "secret-value"}
EDITOR_CONFIG = """// A comment with a "quote
{
  "inputs": [],
  "servers": {
    "My Files (work)": {
      "type": "stdio", /* a comment, } */
      "command": "npx",
      "args": ["https://a.test/*,]", "${workspaceFolder}/data", 8080,],
      "cwd": "server",
      "env": {"KEY": "${env:API_KEY}", "MODE": "${MODE:-fast}", "DEBUG": true, "UNSET": null,
              "TOKEN": "Bearer {@token}"},
      "autoApprove": [], // an unknown key
    },
    "off": {"disabled": true, "command": 1},
    "events": {"url": "https://a.test/sse?x=1", "headers": {"X-Id": "{@id}"}},
    "remote": {"type": "streamable-http", "url": "https://a.test/mcp"},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_editor_file(tmp_path, caplog, encoding, newline):
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_text(EDITOR_CONFIG, encoding, newline=newline)
    entries = load_config(path, ENVIRONMENT)
    assert list(entries) == ["My-Files-work", "events"]
    entry = entries["My-Files-work"]
    assert entry.target.args == ("https://a.test/*,]", f"{tmp_path}/data", "8080")
    assert entry.target.working_directory == path.parent / "server"
    constants = {"KEY": "secret-value", "MODE": "fast", "DEBUG": "true"}
    assert entry.render_templates(("{@a}",)) == constants | {"TOKEN": "Bearer {@a}"}
    assert entry.render_templates(None) == constants | {"TOKEN": ""}
    assert entries["events"].variables == ("id",)
    assert "server remote is skipped: it uses streamable HTTP" in caplog.text


def build_config(**fields):
    return json.dumps({"mcpServers": {"a": {"command": "node"} | fields}})


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is not valid JSON"),
        ('/* a\n b */ {\n"servers" 1}', "line 3, column 11"),
        ("[]", "the key mcpServers or servers"),
        ('{"servers": []}', "servers must be an object"),
        ('{"servers": {"a": {}, "a": {}}}', "'a' occurs twice"),
        ('{"servers": {"a": {}}}', "server 'a': it needs a command or a url"),
        ('{"servers": {"a b": {"command": "x"}, "a-b": {"command": "x"}}}', "tool prefix a-b"),
        ('{"servers": {"___": {"command": "x"}}}', "ASCII letter or digit"),
        (build_config(args="secret-value"), "args: Input should be a valid list"),
        (build_config(args=["{@token}"]), "{@token} is allowed in env and headers"),
        (build_config(type="websocket"), "type must be stdio, sse or http"),
        (build_config(type="sse", url="secret-value"), "url must be an http or https URL"),
        (build_config(envFile=".env"), "envFile is not supported"),
        (build_config(env={"A": "${input:key}"}), "env.A: ${input:key} needs an editor"),
        (build_config(env={"A": "${UNSET}"}), "variable UNSET is not set"),
        (build_config(env={"A": "${SIDELANE_X}"}), "SIDELANE_X cannot be passed"),
        (build_config(env={"A": "{@id}{@ID}"}), "the name in {@ID} must match"),
        (build_config(env={"A": "secret-value\0"}), "env.A contains a NUL"),
        (build_config(organizations=["a b"]), "organizations.0"),
        (build_config(organisations=["acme"]), "organisations is not a known key"),
        (build_config(Organization="acme"), "write organizations"),
    ],
)
def test_invalid_file_names_the_cause(tmp_path, text, expected_message):
    path = tmp_path / "mcp.json"
    path.write_text(text)
    with pytest.raises(StartupError) as caught:
        load_config(path, ENVIRONMENT)
    assert expected_message in str(caught.value)
    assert "secret-value" not in str(caught.value)


def test_missing_file(tmp_path):
    with pytest.raises(StartupError, match="cannot be read: No such file"):
        load_config(tmp_path / "mcp.json", {})


def test_shell_script_keeps_references_to_its_env(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text(build_config(args=["-c", "serve ${TOKEN}"], env={"TOKEN": "{@token}"}))
    assert load_config(path, {})["a"].target.args == ("-c", "serve ${TOKEN}")


def generate_texts():
    generator = random.Random(0)
    return ["".join(generator.choices('a_ .-/*,]}"\\\né', k=12)) for _ in range(500)]


def test_jsonc_preserves_strings():
    for text in generate_texts():
        literal = json.dumps(text)
        assert parse_jsonc(f"[{literal}, // {literal}\n]".encode()) == [text]


def test_normalized_names_are_valid_prefixes():
    for name in filter(None, map(normalize_name, generate_texts())):
        assert McpServer(name=name, url="https://a.test").name == normalize_name(name)
        assert "__" not in f"{name}_"
