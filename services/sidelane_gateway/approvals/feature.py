"""`/approvals`, and the delivery of notifications and decisions."""

from sidelane_gateway.approvals import outbox, routes
from sidelane_gateway.feature import Feature

FEATURE = Feature(routers=[routes.router], lifespans=[outbox.run_outbox])
