"""Health probes and deployment status."""

from sidelane_gateway.feature import Feature
from sidelane_gateway.status import probes, routes

FEATURE = Feature(
    routers=[probes.router, routes.router],
)
