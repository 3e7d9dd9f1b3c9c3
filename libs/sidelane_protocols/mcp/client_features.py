"""The client capabilities that Sidelane relays, and the tools that are listed only with them."""

from collections.abc import Collection, Mapping
from typing import Any

from sidelane_protocols.mcp.apps import APPS_CLIENT_CAPABILITIES

ELICITATION_MODES = ("form", "url")
APPS_FEATURE = "apps"
FEATURES = (*ELICITATION_MODES, APPS_FEATURE)
# In a tool's `_meta`: the features of which a client needs at least one.
REQUIRED_FEATURES_KEY = "artific/client_features"


def build_client_capabilities(features: Collection[str]) -> dict[str, Any]:
    modes: dict[str, Any] = {mode: {} for mode in ELICITATION_MODES if mode in features}
    capabilities = {"elicitation": modes} if modes else {}
    return capabilities | (APPS_CLIENT_CAPABILITIES if APPS_FEATURE in features else {})


def format_handshake_feature(feature: str) -> str:
    """Name `feature` for a handshake-revision server, which only such a client can answer."""
    return f"handshake/{feature}" if feature in ELICITATION_MODES else feature


def is_tool_usable(definition: Mapping[str, Any], features: Collection[str] = ()) -> bool:
    """Return False if the server lists `definition` only for features other than `features`."""
    required = definition.get("_meta", {}).get(REQUIRED_FEATURES_KEY)
    return not isinstance(required, list) or any(feature in required for feature in features)
