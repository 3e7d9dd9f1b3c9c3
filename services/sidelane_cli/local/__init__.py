"""The local stack: NATS, MongoDB and every service as processes on this machine."""
