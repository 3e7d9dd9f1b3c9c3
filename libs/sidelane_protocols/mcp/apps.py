"""The MCP Apps extension: its capability, and its fields in a tool definition's `_meta`."""

from collections.abc import Callable, Mapping
from typing import Any

APPS_EXTENSION = "io.modelcontextprotocol/ui"
_APP_MIME_TYPE = "text/html;profile=mcp-app"
APPS_CLIENT_CAPABILITIES = {"extensions": {APPS_EXTENSION: {"mimeTypes": [_APP_MIME_TYPE]}}}

# SDKs write this deprecated key beside `ui.resourceUri`.
_FLAT_URI_KEY = "ui/resourceUri"


def has_apps_extension(client_capabilities: object) -> bool:
    match client_capabilities:
        case {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": list(mime_types)}}}:
            return _APP_MIME_TYPE in mime_types
    return False


def is_app_tool(definition: Mapping[str, Any]) -> bool:
    meta = definition.get("_meta", ())
    return "ui" in meta or _FLAT_URI_KEY in meta


def is_app_only(definition: Mapping[str, Any]) -> bool:
    """Return True if `_meta.ui.visibility` of `definition` excludes the model."""
    ui = definition.get("_meta", {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return isinstance(visibility, list) and "model" not in visibility


def map_app_uris(meta: Mapping[str, Any], map_uri: Callable[[str], str]) -> dict[str, Any]:
    """Return a copy of `meta` with `map_uri` applied to both spellings of the app's URI."""
    mapped = dict(meta)
    if isinstance(uri := meta.get(_FLAT_URI_KEY), str):
        mapped[_FLAT_URI_KEY] = map_uri(uri)
    if isinstance(ui := meta.get("ui"), dict) and isinstance(uri := ui.get("resourceUri"), str):
        mapped["ui"] = ui | {"resourceUri": map_uri(uri)}
    return mapped
