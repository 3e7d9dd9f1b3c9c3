"""The gateway service: entry points, authentication and declaration management."""
