"""Typed subjects, messages and events of the bus, shared by senders and receivers."""
