"""Executes API connectors and scripts."""
