"""Sandboxed execution of scripts."""
