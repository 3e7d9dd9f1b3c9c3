"""Tool calls over REST and NATS, the tool listing, and runs."""

from sidelane_gateway.calls import nats_ingress, rest, runs, tool_listing
from sidelane_gateway.feature import Feature

FEATURE = Feature(
    routers=[runs.router, tool_listing.router],
    raw_routes=[rest.CALL_ROUTE],
    lifespans=[runs.start_run_client, nats_ingress.serve_nats_ingress],
)
