"""Session ids of handshake-revision clients. An id contains all of its state, so none is stored.

An id is a random nonce, then flags for the client's elicitation modes and MCP Apps, separated by
dots. It needs no signature: it grants nothing, and is only compared together with its caller.
"""

import hashlib
import secrets
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.caller import Caller
from sidelane_gateway.mcp.requests import McpRequest, RequestHeaders, get_header
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.apps import has_apps_extension
from sidelane_protocols.mcp.client_features import APPS_FEATURE, ELICITATION_MODES, FEATURES

_APPS_SUFFIX = ".apps"


def create_session_id(capabilities: object) -> str:
    session_id = ".".join([secrets.token_hex(16), *_parse_elicitation_modes(capabilities)])
    return session_id + (_APPS_SUFFIX if has_apps_extension(capabilities) else "")


def can_render_apps(request: McpRequest[Any]) -> bool:
    """Return True if the client declared MCP Apps, and the toolset can serve their pages."""
    if not request.server.record.spec.servers:
        return False
    if request.is_stateless:
        return has_apps_extension(request.client_capabilities)
    return (get_header(request.headers, constants.SESSION_HEADER) or "").endswith(_APPS_SUFFIX)


def get_elicitation_modes(request: McpRequest[Any]) -> tuple[str, ...]:
    if request.is_stateless:
        return _parse_elicitation_modes(request.client_capabilities)
    session_id = get_header(request.headers, constants.SESSION_HEADER) or ""
    return tuple(mode for mode in ELICITATION_MODES if f".{mode}" in session_id)


def get_client_features(request: McpRequest[Any]) -> tuple[str, ...]:
    return *get_elicitation_modes(request), *([APPS_FEATURE] if can_render_apps(request) else [])


def parse_session_features(headers: RequestHeaders) -> tuple[str, ...]:
    """Return the features that a handshake-revision client declared in `initialize`."""
    flags = (get_header(headers, constants.SESSION_HEADER) or "").split(".")[1:]
    return tuple(feature for feature in FEATURES if feature in flags)


def compute_client_id(caller: Caller, headers: RequestHeaders) -> str | None:
    """Identify one client among those that share a key. Return None without a session id."""
    session_id = get_header(headers, constants.SESSION_HEADER)
    if not session_id:
        return None
    return hashlib.sha256(
        to_json([caller.org, caller.principal, caller.user, session_id])
    ).hexdigest()


def _parse_elicitation_modes(capabilities: object) -> tuple[str, ...]:
    elicitation = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    if not isinstance(elicitation, dict):
        return ()
    # Before modes existed, an empty object declared the form mode.
    return tuple(mode for mode in ELICITATION_MODES if mode in elicitation) or ("form",)
