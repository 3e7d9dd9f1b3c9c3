"""Validation without I/O: declarations, templates, schemas and call variables."""
