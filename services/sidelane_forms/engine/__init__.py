"""Resolves a form for a user and their values. All I/O is injected."""
