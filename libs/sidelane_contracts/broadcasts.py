"""Broadcasts between replicas."""

from sidelane_contracts.base import Message, Topic


class Revision(Message):
    revision: int


class RateLimitUsage(Message):
    """Rate-limit quota, in seconds by key, that one gateway consumed since its last broadcast."""

    replica: str
    seconds: dict[str, float]


class DocumentChange(Message):
    id: str


CONNECTION_CREATED = Topic("connection_created", DocumentChange)
JOB_REQUEST_ENDED = Topic("job_request_ended", DocumentChange)
RESPONSE_EVENTS_STORED = Topic("response_events_stored", DocumentChange)
RECORDS_CHANGED = Topic("records", Revision)
RATE_LIMIT_USAGE = Topic("rates", RateLimitUsage)
