"""Infrastructure for every service: settings, the bus, MongoDB, telemetry and lifecycle."""
