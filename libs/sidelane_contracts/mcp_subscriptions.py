"""Messages that relay upstream MCP notifications to the gateway replica with the client's stream.

A gateway has one *feed*, a bus stream from one proxy replica. All its *watches*, each of which is
one upstream notification stream, are multiplexed on it, so an idle watch causes no bus traffic.
"""

from pydantic import Field

from sidelane_contracts.base import Empty, Message, Subject, Topic
from sidelane_contracts.calls import ToolCall, ToolResult


class WatchId(Message):
    feed: str
    watch: str


class WatchEvent(Message):
    watch: str
    # The method of a notification, or None when the upstream stream has ended.
    method: str | None = None
    uri: str | None = Field(None, repr=False)


class FeedMessage(Message):
    replica: str
    feed: str
    events: list[WatchEvent] = []


class ForwardedWatchMessage(Message):
    # In the first message only: the accepted filter or the failure, from `ToolResult.to_wire`.
    result: str | None = Field(None, repr=False)
    events: list[WatchEvent] = []


class SessionChange(Message):
    """The subscriptions or the GET stream of a handshake-revision client changed."""

    # A hash of the key, the toolset and the session id.
    session: str
    change: str
    # True if every stream of the session must end, except the one whose id is `change`.
    ends_streams: bool = False
    # True in the reply of the replica that has applied `change` to the session's stream.
    is_applied: bool = False


OPEN_FEED = Subject("mcp-proxy", "open_feed", Empty, FeedMessage)
SESSION_CHANGED = Topic("mcp_sessions", SessionChange)


def build_start_watch_subject(replica: str) -> Subject[ToolCall, ToolResult]:
    """The arguments are a `WatchId`, `notifications` and `features`. It returns the filter."""
    return Subject("mcp-proxy", f"start_watch_at.{replica}", ToolCall, ToolResult)


def build_stop_watch_subject(replica: str) -> Subject[WatchId, Empty]:
    return Subject("mcp-proxy", f"stop_watch_at.{replica}", WatchId, Empty)


def build_forward_watch_subject(replica: str) -> Subject[ToolCall, ForwardedWatchMessage]:
    """Build the subject that runs a watch on `replica`, which owns the caller's session."""
    return Subject("mcp-proxy", f"forward_watch_at.{replica}", ToolCall, ForwardedWatchMessage)
