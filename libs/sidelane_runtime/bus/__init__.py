"""Typed requests, streamed replies and broadcasts over core NATS."""

from sidelane_runtime.bus.bus import Bus

__all__ = ["Bus"]
