"""Errors, sensitive values, limits, parsing and masking."""
