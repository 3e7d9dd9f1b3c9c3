"""The HTTP server, and the building blocks of routes."""
