"""Finds the tools and app metadata that a server lists only for some client capabilities."""

import asyncio
import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_mcp_proxy.client.messages import Json, UpstreamError
from sidelane_mcp_proxy.server_connection import ServerConnection
from sidelane_protocols.mcp.apps import is_app_tool
from sidelane_protocols.mcp.client_features import (
    FEATURES,
    REQUIRED_FEATURES_KEY,
    format_handshake_feature,
)

# Each set of capabilities starts another process of a stdio server, so these reads are rare.
_MAX_AGE_SECONDS = 6 * 3600
_RETRY_SECONDS = 900


@dataclass(slots=True, repr=False)
class _Additions:
    definitions: dict[str, Json] = field(default_factory=dict)
    app_meta: dict[str, Json] = field(default_factory=dict)


class ConditionalTools:
    def __init__(self, connection: ServerConnection) -> None:
        self._connection = connection
        self._additions = _Additions()
        self._digest = b""
        self._expires_at = 0.0

    def invalidate_cache(self) -> None:
        self._expires_at = 0.0

    async def extend_definitions(
        self,
        definitions: list[Any],
        variables: Variables | None,
        caller: Caller | None,
        *,
        is_stateless: bool,
    ) -> list[Any]:
        """Return `definitions`, which were read without capabilities, with the additions."""
        plain = _index_by_name(definitions)
        digest = hashlib.sha256(to_json(sorted(plain))).digest()
        if digest != self._digest or monotonic() >= self._expires_at:
            try:
                async with asyncio.timeout(self._connection.record.spec.timeout_seconds):
                    self._additions = await self._read_additions(
                        plain, variables, caller, is_stateless
                    )
                self._expires_at = monotonic() + _MAX_AGE_SECONDS
            except UpstreamError, ServiceError, TimeoutError:
                # The plain list is valid without them.
                self._expires_at = monotonic() + _RETRY_SECONDS
            self._digest = digest
        app_meta = self._additions.app_meta
        for name in app_meta.keys() & plain.keys():
            plain[name]["_meta"] = app_meta[name] | _get_meta(plain[name])
        added = self._additions.definitions
        return definitions + [added[name] for name in added if name not in plain]

    async def _read_additions(
        self,
        plain: dict[str, Json],
        variables: Variables | None,
        caller: Caller | None,
        is_stateless: bool,
    ) -> _Additions:
        async def read_tools(features: Collection[str]) -> dict[str, Json]:
            listing = await self._connection.list_tools(variables, features, caller)
            return _index_by_name(listing.definitions)

        additions = _Additions()
        for name, definition in (await read_tools(FEATURES)).items():
            if name not in plain:
                additions.definitions[name] = definition
            elif _has_app_meta(definition) and not _has_app_meta(plain[name]):
                additions.app_meta[name] = definition["_meta"]
        if not additions.definitions:
            return additions
        names_by_feature = {feature: set(await read_tools([feature])) for feature in FEATURES}
        for name, definition in additions.definitions.items():
            features = [feature for feature in FEATURES if name in names_by_feature[feature]]
            required = [
                feature if is_stateless else format_handshake_feature(feature)
                for feature in features or FEATURES
            ]
            definition["_meta"] = _get_meta(definition) | {REQUIRED_FEATURES_KEY: required}
        return additions


def _index_by_name(definitions: list[Any]) -> dict[str, Json]:
    return {
        definition["name"]: definition
        for definition in reversed(definitions)
        if isinstance(definition, dict) and isinstance(definition.get("name"), str)
    }


def _get_meta(definition: Json) -> Json:
    meta = definition.get("_meta")
    return meta if isinstance(meta, dict) else {}


def _has_app_meta(definition: Json) -> bool:
    return is_app_tool({"_meta": _get_meta(definition)})
