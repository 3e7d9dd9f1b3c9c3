"""The outbound HTTP client, which enforces the address policy."""

from sidelane_egress.client import EgressClient
from sidelane_egress.errors import EgressError
from sidelane_egress.requests import EgressRequest
from sidelane_egress.responses import EgressResponse, StreamedResponse
from sidelane_egress.settings import EgressSettings

__all__ = [
    "EgressClient",
    "EgressError",
    "EgressRequest",
    "EgressResponse",
    "EgressSettings",
    "StreamedResponse",
]
