"""The console's static files."""

from sidelane_gateway.console import routes
from sidelane_gateway.feature import Feature

FEATURE = Feature(
    routers=[routes.router],
)
