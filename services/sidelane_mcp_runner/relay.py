"""Multiplexes the requests and sessions of several clients over one server connection."""

import itertools
import secrets
import time
from dataclasses import dataclass, field

from sidelane_mcp_runner.messages import (
    Json,
    MessageQueue,
    RunnerError,
    build_empty_result,
    build_notification,
    get_object,
)

# Methods that act for a caller, and during which a server may send its own request.
CALL_METHODS = frozenset({"tools/call", "prompts/get", "resources/read", "tasks/result"})
LISTEN_METHOD = "subscriptions/listen"
_CANCELLED_METHOD = "notifications/cancelled"
_SUBSCRIPTION_ID_KEY = "io.modelcontextprotocol/subscriptionId"
_MAX_SESSIONS = 4096
_MAX_SERVER_REQUESTS = 1024
# A server need not respond to a cancelled call. After this long it is assumed to have stopped.
_CANCELLED_CALL_TTL_SECONDS = 600


@dataclass(slots=True, eq=False, repr=False)
class Session:
    id: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    stream: MessageQueue | None = None
    subscribed_uris: set[str] = field(default_factory=set)
    requests: dict[object, PendingRequest] = field(default_factory=dict)


@dataclass(slots=True, eq=False, repr=False)
class PendingRequest:
    upstream_id: int
    client_id: object
    method: str
    progress_token: object
    session: Session | None
    stream: MessageQueue
    server_request_ids: set[object] = field(default_factory=set)


@dataclass(slots=True, repr=False)
class _ServerRequest:
    session: Session
    stream: MessageQueue
    related_request: PendingRequest | None


class Relay:
    def __init__(self, max_queue_bytes: int) -> None:
        self._max_queue_bytes = max_queue_bytes
        self._upstream_ids = itertools.count(1)
        self._requests: dict[object, PendingRequest] = {}
        self._server_requests: dict[object, _ServerRequest] = {}
        self._sessions: dict[str, Session] = {}  # least recently used first
        # Each cancelled call without a response: its session and expiry time, oldest first.
        self._cancelled_calls: dict[object, tuple[Session | None, float]] = {}
        self._close_error: RunnerError | None = None
        self.outbox = MessageQueue(max_queue_bytes)
        self.last_used_at = time.monotonic()
        self.response_count = 0

    @property
    def has_active_requests(self) -> bool:
        return any(request.method != LISTEN_METHOD for request in self._requests.values())

    @property
    def is_idle(self) -> bool:
        return not self._requests and not any(session.stream for session in self._sessions.values())

    def create_session(self) -> Session:
        if len(self._sessions) >= _MAX_SESSIONS:
            unused_sessions = (
                session
                for session in self._sessions.values()
                if not session.stream and not session.requests
            )
            if (oldest_session := next(unused_sessions, None)) is None:
                raise RunnerError(f"The process has {_MAX_SESSIONS} active clients.", 503)
            self.end_session(oldest_session)
        session = Session()
        self._sessions[session.id] = session
        self.last_used_at = time.monotonic()
        return session

    def get_session(self, session_id: str) -> Session | None:
        if session := self._sessions.pop(session_id, None):
            self._sessions[session_id] = session
        return session

    def end_session(self, session: Session) -> None:
        del self._sessions[session.id]
        for request in list(session.requests.values()):
            self.cancel_request(request)
        if session.stream:
            self.close_stream(session, session.stream)
        for uri in session.subscribed_uris:
            if not self._has_subscriber(uri):
                self.send_untracked_request("resources/unsubscribe", {"uri": uri})

    def open_stream(self, session: Session) -> MessageQueue:
        """Return the stream for messages outside any request. It replaces the previous one."""
        if session.stream:
            self.close_stream(session, session.stream)
        session.stream = MessageQueue(self._max_queue_bytes)
        return session.stream

    def close_stream(self, session: Session, stream: MessageQueue) -> None:
        stream.close()
        if session.stream is stream:
            session.stream = None
        self.last_used_at = time.monotonic()
        for request_id, server_request in list(self._server_requests.items()):
            if server_request.stream is stream:
                self._abort_server_request(request_id)

    def send_request(self, message: Json, session: Session | None = None) -> PendingRequest:
        """Send `message` with a unique id and progress token. Its `_meta` is modified in place."""
        if self._close_error:
            raise self._close_error
        if session and message["id"] in session.requests:
            raise RunnerError.from_invalid_request("A request with this id is in progress.")
        params = get_object(message, "params")
        meta = get_object(params, "_meta")
        request = PendingRequest(
            next(self._upstream_ids),
            message["id"],
            message["method"],
            meta.get("progressToken"),
            session,
            MessageQueue(self._max_queue_bytes),
        )
        if request.progress_token is not None:
            meta["progressToken"] = request.upstream_id
        if session and isinstance(uri := params.get("uri"), str):
            if request.method == "resources/subscribe":
                session.subscribed_uris.add(uri)
            elif request.method == "resources/unsubscribe":
                session.subscribed_uris.discard(uri)
                if self._has_subscriber(uri):
                    request.stream.close(build_empty_result(request.client_id))
                    return request
        self._send_message(message | {"jsonrpc": "2.0", "id": request.upstream_id})
        self._requests[request.upstream_id] = request
        if session:
            session.requests[request.client_id] = request
        return request

    def send_untracked_request(self, method: str, params: Json) -> None:
        """Send a request whose response is discarded."""
        self.outbox.put_message(
            build_notification(method, params) | {"id": next(self._upstream_ids)}
        )

    def cancel_request(self, request: PendingRequest) -> None:
        if request.upstream_id in self._requests:
            self._finish_request(request, None)
            if request.method in CALL_METHODS:
                self._remove_expired_cancellations()
                expires_at = time.monotonic() + _CANCELLED_CALL_TTL_SECONDS
                self._cancelled_calls[request.upstream_id] = request.session, expires_at
            params = {"requestId": request.upstream_id}
            self.outbox.put_message(build_notification(_CANCELLED_METHOD, params))

    def send_client_message(self, message: Json, session: Session | None) -> None:
        """Relay a client's notification, or its response to a request of the server."""
        method = message.get("method")
        if method is None:
            server_request = self._server_requests.get(message.get("id"))
            if server_request is None or server_request.session is not session:
                raise RunnerError.from_invalid_request("No request with this id awaits a response.")
            self._send_message(message)
            self._remove_server_request(message["id"])
        elif method == _CANCELLED_METHOD:
            request_id = _get_id(get_object(message, "params"), "requestId")
            if session and (request := session.requests.get(request_id)):
                self.cancel_request(request)
        elif method != "notifications/initialized":  # Sent once, by the handshake.
            self._send_message(message)

    def route_server_message(self, message: Json) -> bool:
        """Deliver `message` from the server. Return False if no client receives it."""
        if "method" in message:
            if message.get("id") is None:
                return self._route_notification(message)
            return self._route_server_request(message)
        self.response_count += 1
        self._cancelled_calls.pop(message.get("id"), None)
        if (request := self._requests.get(message.get("id"))) is None:
            return False
        if request.method == LISTEN_METHOD:
            meta = get_object(get_object(message, "result"), "_meta")
            if _SUBSCRIPTION_ID_KEY in meta:
                meta[_SUBSCRIPTION_ID_KEY] = request.client_id
        self._finish_request(request, message | {"id": request.client_id})
        return True

    def close(self, error: RunnerError) -> None:
        """Fail every pending request with `error`, and end every session."""
        self._close_error = error
        self.outbox.close()
        for request in list(self._requests.values()):
            self._finish_request(request, error.to_response(request.client_id))
        for session in self._sessions.values():
            if session.stream:
                session.stream.close()
        self._sessions.clear()

    def _send_message(self, message: Json) -> None:
        if not self.outbox.put_message(message):
            raise RunnerError("The server is not reading its input, whose queue is full.", 503)

    def _has_subscriber(self, uri: str) -> bool:
        return any(uri in session.subscribed_uris for session in self._sessions.values())

    def _finish_request(self, request: PendingRequest, response: Json | None) -> None:
        del self._requests[request.upstream_id]
        if request.session:
            del request.session.requests[request.client_id]
        for request_id in list(request.server_request_ids):
            self._abort_server_request(request_id)
        request.stream.close(response)
        self.last_used_at = time.monotonic()

    def _remove_server_request(self, request_id: object) -> None:
        if related_request := self._server_requests.pop(request_id).related_request:
            related_request.server_request_ids.discard(request_id)

    def _abort_server_request(self, request_id: object) -> None:
        self._remove_server_request(request_id)
        self.outbox.put_message(RunnerError("The client disconnected.").to_response(request_id))

    def _route_notification(self, message: Json) -> bool:
        method, params = message["method"], get_object(message, "params")
        meta = get_object(params, "_meta")
        if method == _CANCELLED_METHOD:
            return self._route_cancellation(message, _get_id(params, "requestId"))
        if _SUBSCRIPTION_ID_KEY in meta:
            if request := self._requests.get(_get_id(meta, _SUBSCRIPTION_ID_KEY)):
                meta[_SUBSCRIPTION_ID_KEY] = request.client_id
            return request is not None and request.stream.put_message(message)
        if method == "notifications/progress":
            request = self._requests.get(_get_id(params, "progressToken"))
            if request is None or request.progress_token is None:
                return False
            params["progressToken"] = request.progress_token
            return request.stream.put_message(message)
        sessions = list(self._sessions.values())
        if method == "notifications/resources/updated":
            # The URI may be that of a sub-resource.
            uri = str(params.get("uri"))
            sessions = [
                session for session in sessions if uri.startswith(tuple(session.subscribed_uris))
            ]
        elif not method.endswith("/list_changed"):
            stream = self._find_recipient()[1]
            return stream is not None and stream.put_message(message)
        streams = [session.stream for session in sessions if session.stream]
        return sum(stream.put_message(message) for stream in streams) > 0

    def _route_cancellation(self, message: Json, request_id: object) -> bool:
        if server_request := self._server_requests.get(request_id):
            self._remove_server_request(request_id)
            return server_request.stream.put_message(message)
        request = self._requests.get(request_id)
        if request is None or request.method != LISTEN_METHOD:
            return False
        self._finish_request(request, None)
        return True

    def _route_server_request(self, message: Json) -> bool:
        # The server's ids are already unique in its process, so they are not mapped.
        request_id = message["id"]
        if message["method"] == "ping":
            self.outbox.put_message(build_empty_result(request_id))
            return False
        session, stream, related_request = self._find_recipient(skip_blocked_calls=True)
        if (
            session
            and stream
            and request_id not in self._server_requests
            and len(self._server_requests) < _MAX_SERVER_REQUESTS
            and stream.put_message(message)
        ):
            self._server_requests[request_id] = _ServerRequest(session, stream, related_request)
            if related_request:
                related_request.server_request_ids.add(request_id)
            return True
        error = RunnerError(
            "The runner cannot determine which client this request is for: "
            "it requires exactly one call in progress in the process."
        )
        self.outbox.put_message(error.to_response(request_id))
        return False

    def _find_recipient(
        self, *, skip_blocked_calls: bool = False
    ) -> tuple[Session | None, MessageQueue | None, PendingRequest | None]:
        """Find the only possible recipient of a message that names no request.

        A guess could send one caller's message to another, so ambiguity yields no recipient.
        """
        calls = [request for request in self._requests.values() if request.method in CALL_METHODS]
        self._remove_expired_cancellations()
        # The server may still be running a cancelled call, whose messages belong to its caller.
        sessions = {call.session for call in calls} or set(self._sessions.values())
        if any({session} != sessions for session, _ in self._cancelled_calls.values()):
            return None, None, None
        if skip_blocked_calls and len({call.session for call in calls}) == 1:
            # Within one session, a call that awaits its client's response counts as blocked.
            calls = [call for call in calls if not call.server_request_ids] or calls
        if len(calls) == 1:
            return calls[0].session, calls[0].stream, calls[0]
        if not calls and len(self._sessions) == 1:
            [session] = self._sessions.values()
            return session, session.stream, None
        return None, None, None

    def _remove_expired_cancellations(self) -> None:
        now = time.monotonic()
        while self._cancelled_calls:
            oldest_id = next(iter(self._cancelled_calls))
            if self._cancelled_calls[oldest_id][1] > now:
                return
            del self._cancelled_calls[oldest_id]


def _get_id(fields: Json, key: str) -> str | int | None:
    value = fields.get(key)
    return value if isinstance(value, str | int) else None
