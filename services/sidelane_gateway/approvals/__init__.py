"""Reviewing and deciding held tool calls."""
