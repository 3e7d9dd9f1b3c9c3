"""Types for requests to an MCP server and for its responses."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sidelane_protocols.mcp import constants

Json = dict[str, Any]

_SESSION_ERROR_PATTERN = re.compile(rb"session|version|initiali|-32022", re.IGNORECASE)
_EXPIRED_SESSION_PATTERN = re.compile(
    r"\b(invalid|expired|unknown|no valid|no such) (mcp[ -])?session"
    r"|\bsession( id)?( is| has| was)? (expired|invalid|unknown|not found|terminated)",
    re.IGNORECASE,
)


class UpstreamError(Exception):
    """`message` completes "The MCP server ...". It may quote the server, so it must be masked."""

    def __init__(
        self,
        message: str,
        code: str = "upstream_failed",
        status: int = 200,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(code)
        self.message = f"The MCP server {message}"
        self.code = code
        self.status = status
        self.retry_after = retry_after


class InputRequiredError(Exception):
    """A stateless server returned `inputRequests` for a request that declared elicitation."""

    def __init__(self, requests: Json, state: str | None) -> None:
        super().__init__()
        self.requests = requests
        self.state = state


# Receives a notification or request from a request's stream. For a request it returns
# `{"result": ...}` or `{"error": ...}`, or None for the default response.
type MessageHandler = Callable[[Json], Awaitable[Json | None]]


@dataclass(frozen=True, slots=True, repr=False)
class RequestOptions:
    """What a request needs beyond a plain call."""

    capabilities: Json = field(default_factory=dict)
    """The client capabilities to declare."""
    on_message: MessageHandler | None = None
    call_params: Json = field(default_factory=dict)
    """Additional params of a request in `INTERACTIVE_METHODS`."""
    can_answer_requests: bool = True
    """False if `on_message` cannot relay the elicitation request of a handshake revision."""
    is_accepted: bool = False
    """True if the server has run an earlier round, which a retry by the caller would repeat."""

    @property
    def session_capabilities(self) -> Json:
        """The capabilities to declare in `initialize`."""
        if self.can_answer_requests:
            return self.capabilities
        return {name: value for name, value in self.capabilities.items() if name != "elicitation"}


DEFAULT_OPTIONS = RequestOptions()


@dataclass(slots=True)
class Endpoint:
    """The URL, headers and timeout of one call."""

    url: str = field(repr=False)
    headers: Sequence[tuple[str, str]] = field(repr=False)
    timeout: float
    options: RequestOptions = DEFAULT_OPTIONS
    on_server_description: Callable[[Json], None] | None = None
    """Receives the result of `initialize` or `server/discover`, if this call sends one."""
    traceparent: str | None = None
    grant: str | None = None
    """The id of the end user's grant, if `headers` has the token of a connection."""


@dataclass(frozen=True, slots=True)
class McpChannel:
    """The revision agreed with a server, and the session if it opened one."""

    revision: str
    session_id: str | None = field(default=None, repr=False)
    server_capabilities: object = field(default=None, repr=False, compare=False)
    """From the result of `initialize`, unvalidated."""

    @property
    def is_stateless(self) -> bool:
        return self.revision == constants.STATELESS_REVISION

    def build_headers(self) -> list[tuple[str, str]]:
        headers = [(constants.REVISION_HEADER, self.revision)]
        if self.session_id is not None:
            headers.append((constants.SESSION_HEADER, self.session_id))
        return headers


@dataclass(slots=True, repr=False)
class McpResponse:
    status: int
    message: Json
    """The JSON-RPC response, or empty if there was none."""
    session_id: str | None = None
    error_body: bytes = b""
    """The body of an HTTP error."""
    retry_after: int | None = None
    error_code: object = field(init=False)

    def __post_init__(self) -> None:
        error = self.message.get("error")
        self.error_code = error.get("code") if isinstance(error, dict) else None

    @property
    def is_session_rejected(self) -> bool:
        """True if the server rejected the session or revision, and so executed nothing."""
        if self.error_code in (constants.INVALID_PARAMS, constants.INTERNAL_ERROR):
            return False  # These may come from the tool itself.
        if self.error_code == constants.METHOD_NOT_FOUND:
            return False  # The stateless revision sends it with HTTP 404.
        if self.status == 400:
            return _SESSION_ERROR_PATTERN.search(self.error_body) is not None
        return self.status == 404

    @property
    def reports_expired_session(self) -> bool:
        """True if the error's text says that the session is gone. The request may have run."""
        error = self.message.get("error")
        return isinstance(error, dict) and bool(
            _EXPIRED_SESSION_PATTERN.search(str(error.get("message")))
        )

    def list_required_elicitations(self) -> list[Json]:
        """Return the URL elicitations of error -32042, which the user must complete first."""
        if self.error_code != constants.URL_ELICITATION_REQUIRED:
            return []
        match self.message["error"]:
            case {"data": {"elicitations": list(elicitations)}}:
                return [
                    elicitation
                    for elicitation in elicitations
                    if isinstance(elicitation, dict) and isinstance(elicitation.get("url"), str)
                ]
        return []

    def get_result(self) -> Json:
        result = self.message.get("result")
        if isinstance(result, dict) and self.status < 300:
            return result
        raise self.build_error()

    def build_error(self) -> UpstreamError:
        error = self.message.get("error")
        detail = f": {error.get('message')}" if isinstance(error, dict) else "."
        for elicitation in self.list_required_elicitations():
            detail += f"\n{elicitation.get('message', 'Open')} {elicitation['url']}"
        if self.status >= 300:
            return UpstreamError(
                f"answered HTTP {self.status}{detail}",
                f"http_{self.status}",
                self.status,
                self.retry_after,
            )
        if isinstance(error, dict):
            return UpstreamError(f"answered error {self.error_code}{detail}", "mcp_error")
        return UpstreamError("responded without a JSON-RPC result. Is its URL an MCP endpoint?")
