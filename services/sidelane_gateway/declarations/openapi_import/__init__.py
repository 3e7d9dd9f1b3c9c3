"""Converts an OpenAPI document to connectors. Only `routes` does I/O."""
