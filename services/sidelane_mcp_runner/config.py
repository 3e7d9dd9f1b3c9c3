"""Reads the configuration file of a desktop MCP client."""

import json
import logging
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError
from yarl import URL

from sidelane_mcp_runner.entries import VARIABLE_PATTERN, ServerEntry, SseTarget, StdioTarget
from sidelane_mcp_runner.jsonc import parse_jsonc
from sidelane_runtime.settings import StartupError
from sidelane_validation.call_variables import VARIABLE_NAME
from sidelane_validation.declaration import Name

log = logging.getLogger(__name__)

_REFERENCE_PATTERN = re.compile(r"\$\{(?:(\w+):(?!-))?([\w./-]+)(?::-([^}]*))?\}")
_HEADER_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MAX_NAME_LENGTH = 100

_Text = Annotated[
    str,
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value),
]


class _EntryFields(BaseModel):
    type: str = Field("", validation_alias=AliasChoices("type", "transportType", "transport"))
    command: str = ""
    args: list[_Text] = []
    cwd: str = "."
    env: dict[str, _Text | None] = {}
    env_file: str = Field("", alias="envFile")
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, _Text | None] = {}
    discovery_env: dict[str, _Text | None] = {}
    organizations: list[Name] = ["default"]


def load_config(path: Path, environment: Mapping[str, str]) -> dict[str, ServerEntry]:
    """Return the enabled servers of `path` by name. `environment` resolves `${NAME}`."""
    try:
        path = path.expanduser().absolute()
        return _parse_entries(parse_jsonc(path.read_bytes()), path.parent, environment)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except UnicodeError:
        cause = "is not text in UTF-8 or UTF-16"
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})"
    except RecursionError:
        cause = "is nested too deeply"
    except ValueError as error:
        cause = f"is invalid: {error}"
    raise StartupError(f"SIDELANE_MCP_CONFIG: {path} {cause}.")


def normalize_name(name: str) -> str:
    """Convert `name` to a valid tool prefix. The result is empty if there is none."""
    name = re.sub(r"_{2,}", "_", re.sub(r"[^A-Za-z0-9_.-]+", "-", name))
    return name.lstrip("_.-")[:_MAX_NAME_LENGTH].rstrip("_.-")


def _parse_entries(
    document: Any, directory: Path, environment: Mapping[str, str]
) -> dict[str, ServerEntry]:
    entries: dict[str, ServerEntry] = {}
    for key, fields in _list_raw_entries(document):
        try:
            entry = _parse_entry(normalize_name(key), fields, directory, environment)
            if entry and entry.name in entries:
                raise ValueError(f"another server also has the tool prefix {entry.name}")
        except ValueError as error:
            raise ValueError(f"server {key!r}: {error}") from None
        if entry:
            entries[entry.name] = entry
            if entry.name != key:
                log.info("server %r has the name %s", key, entry.name)
    return entries


def _list_raw_entries(document: Any) -> list[tuple[str, Any]]:
    root = document if isinstance(document, dict) else {}
    if isinstance(root.get("mcp"), dict):  # VS Code's settings.json
        root = root["mcp"] | root
    sections = {key: root[key] for key in ("mcpServers", "servers") if key in root}
    if not sections:
        raise ValueError("it must be an object with the key mcpServers or servers")
    for key, section in sections.items():
        if not isinstance(section, dict):
            raise ValueError(f"{key} must be an object that maps names to servers")
    return [
        (key, fields)
        for section in sections.values()
        for key, fields in section.items()
        if not key.startswith("//")
    ]


def _parse_entry(
    name: str, raw_fields: Any, directory: Path, environment: Mapping[str, str]
) -> ServerEntry | None:
    if not isinstance(raw_fields, dict):
        raise ValueError("it must be an object with a command or a url")
    if raw_fields.get("disabled") in (True, "true") or raw_fields.get("enabled") is False:
        return None
    fields = _validate_fields(raw_fields)
    transport = _get_transport(fields)
    if transport == "http":
        log.warning(
            "server %s is skipped: it uses streamable HTTP, which needs no runner. Register its "
            'URL as an MCP server, or set "type": "sse" if it uses HTTP+SSE.',
            name,
        )
        return None
    if not name:
        raise ValueError("its name must contain an ASCII letter or digit")
    expander = _ReferenceExpander(directory, environment)
    target: StdioTarget | SseTarget
    if transport == "stdio":
        target = _parse_stdio_target(fields, directory, expander)
        templates = expander.expand_values(fields.env, "env")
    else:
        target = _parse_sse_target(fields, expander)
        templates = expander.expand_values(fields.headers, "headers")
    discovery_values = expander.expand_values(fields.discovery_env, "discovery_env")
    if any(map(VARIABLE_PATTERN.search, discovery_values.values())):
        raise ValueError("discovery_env cannot contain a {@variable}")
    organizations = tuple(dict.fromkeys(fields.organizations))
    entry = ServerEntry(name, organizations, target, templates, discovery_values)
    _validate_names(entry)
    return entry


def _validate_fields(raw_fields: dict[str, Any]) -> _EntryFields:
    # Ignoring this key would offer the server to the organisation `default` instead.
    for key in raw_fields:
        if key != "organizations" and get_close_matches(key.lower(), ["organizations"], cutoff=0.8):
            raise ValueError(f"{key} is not a known key; write organizations")
    try:
        return _EntryFields.model_validate(
            {key: value for key, value in raw_fields.items() if value is not None}
        )
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        location = ".".join(map(str, first_error["loc"]))
        raise ValueError(f"{location}: {first_error['msg']}") from None


def _get_transport(fields: _EntryFields) -> str:
    transport = re.sub(r"^streamable[-_]?", "", fields.type.lower())
    if transport in ("stdio", "sse", "http"):
        return transport
    if transport:
        raise ValueError("type must be stdio, sse or http")
    if fields.command:
        return "stdio"
    if not fields.url:
        raise ValueError("it needs a command or a url")
    return "sse" if fields.url.partition("?")[0].rstrip("/").endswith("/sse") else "http"


def _parse_stdio_target(
    fields: _EntryFields, directory: Path, expander: _ReferenceExpander
) -> StdioTarget:
    if not fields.command:
        raise ValueError("type stdio requires a command")
    if fields.env_file:
        raise ValueError("envFile is not supported; move its variables to env")
    command = os.path.expanduser(expander.expand_constant(fields.command, "command"))  # noqa: PTH111
    cwd = os.path.expanduser(expander.expand_constant(fields.cwd, "cwd"))  # noqa: PTH111
    # In a shell script, a reference to the entry's own `env` is for the shell to expand.
    is_script = "-c" in fields.args
    shell_names = frozenset(fields.env if is_script else ())
    args = tuple(expander.expand_constant(arg, "args", shell_names) for arg in fields.args)
    return StdioTarget(command, args, directory / cwd)


def _parse_sse_target(fields: _EntryFields, expander: _ReferenceExpander) -> SseTarget:
    url = expander.expand_constant(fields.url, "url")
    try:
        is_valid = URL(url).scheme in ("http", "https") and URL(url).host
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("url must be an http or https URL")
    return SseTarget(url)


def _validate_names(entry: ServerEntry) -> None:
    for name in (*entry.templates, *entry.discovery_values):
        if isinstance(entry.target, SseTarget):
            if not _HEADER_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"{name!r} is not a valid header name")
        elif not name or "=" in name or "\0" in name:
            raise ValueError("a name in env cannot be empty, or contain = or NUL")
    for name in entry.variables:
        if not VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"the name in {{@{name}}} must match {VARIABLE_NAME.pattern}")


class _ReferenceExpander:
    """Expands `${NAME}`, `${NAME:-default}`, `${env:NAME}` and the editors' predefined names."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self._environment = environment
        is_editor_directory = directory.name in (".vscode", ".cursor")
        workspace = directory.parent if is_editor_directory else directory
        self._predefined = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": environment.get("HOME", "/"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand_values(self, values: Mapping[str, str | None], field: str) -> dict[str, str]:
        return {
            name: self._expand_text(text, f"{field}.{name}")
            for name, text in values.items()
            if text is not None
        }

    def expand_constant(
        self, text: str, field: str, ignored_names: frozenset[str] = frozenset()
    ) -> str:
        if match := VARIABLE_PATTERN.search(text):
            raise ValueError(f"{match[0]} is allowed in env and headers, but not in {field}")
        return self._expand_text(text, field, ignored_names)

    def _expand_text(
        self, text: str, field: str, ignored_names: frozenset[str] = frozenset()
    ) -> str:
        def resolve_reference(match: re.Match[str]) -> str:
            source, name, default = match.groups()
            if source not in (None, "env"):
                raise ValueError(
                    f"{field}: ${{{source}:{name}}} needs an editor; "
                    "use a constant, ${env:NAME} or {@variable}"
                )
            if source is None and name in ignored_names:
                return match[0]
            if source is None and name in self._predefined:
                return self._predefined[name]
            if name.upper().startswith("SIDELANE_"):
                raise ValueError(f"{field}: the setting {name} cannot be passed to a server")
            value: str | None = self._environment.get(name)
            if not value and default is not None:
                value = default
            if value is None:
                raise ValueError(f"{field}: the environment variable {name} is not set")
            return value

        if "\0" in text:
            raise ValueError(f"{field} contains a NUL character")
        return _REFERENCE_PATTERN.sub(resolve_reference, text)
