"""Placeholders, JavaScript and jq, and the sandbox that runs them."""
