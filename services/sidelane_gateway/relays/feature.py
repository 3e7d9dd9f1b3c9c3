"""Routes that forward to the turns, forms, scheduler, audit and vault services."""

from sidelane_gateway.feature import Feature
from sidelane_gateway.relays import (
    audit,
    event_stream,
    jobs,
    schedules,
    stored_responses,
    turns,
    vault,
)
from sidelane_gateway.relays import chat as chat

FEATURE = Feature(
    routers=[
        audit.router,
        chat.router,
        jobs.router,
        schedules.router,
        stored_responses.router,
        vault.router,
    ],
    raw_routes=[event_stream.EVENTS_ROUTE, *turns.RAW_ROUTES],
)
