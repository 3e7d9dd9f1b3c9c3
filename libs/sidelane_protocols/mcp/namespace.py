"""Maps the resource URIs and prompt names of several servers into one namespace, reversibly.

The first server's identifiers are unchanged, so appending a server renames nothing. The others get
a prefix, as does an identifier of the first server that would be mistaken for a prefixed one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_APP_SCHEME = "ui://"
_QUALIFIED_URI = re.compile(r"(?:sidelane://|(?P<app>ui://)sidelane\.)(?P<server>[^/]+)/")


@dataclass(frozen=True, slots=True)
class ServerNamespace:
    servers: Sequence[str]

    def expose_uri(self, server: str, uri: str) -> str:
        """Return the URI or URI template under which clients see `uri` of `server`."""
        if self._is_first(server) and not _QUALIFIED_URI.match(uri):
            return uri
        # Hosts render an MCP App only from a `ui://` URI.
        if uri.startswith(_APP_SCHEME):
            return f"{_APP_SCHEME}sidelane.{server}/{uri.removeprefix(_APP_SCHEME)}"
        return f"sidelane://{server}/{uri}"

    def resolve_uri(self, exposed_uri: str) -> tuple[str, str] | None:
        """Return the server and its own URI, or None if `exposed_uri` names no listed server."""
        if match := _QUALIFIED_URI.match(exposed_uri):
            uri = (match["app"] or "") + exposed_uri[match.end() :]
            return (match["server"], uri) if match["server"] in self.servers else None
        return (self.servers[0], exposed_uri) if self.servers else None

    def expose_prompt_name(self, server: str, name: str) -> str:
        if self._is_first(server) and not self._split_prompt_name(name):
            return name
        return f"{server}__{name}"

    def resolve_prompt_name(self, exposed_name: str) -> tuple[str, str] | None:
        """Return the server and its own prompt name, or None if there are no servers."""
        if not self.servers:
            return None
        return self._split_prompt_name(exposed_name) or (self.servers[0], exposed_name)

    def _is_first(self, server: str) -> bool:
        return bool(self.servers) and self.servers[0] == server

    def _split_prompt_name(self, name: str) -> tuple[str, str] | None:
        server, separator, local_name = name.partition("__")
        return (server, local_name) if separator and server in self.servers else None
