"""Turns events into the audit log, traces and usage."""
