"""Composite tools, which call other tools: aliases, scripts and workflows."""
