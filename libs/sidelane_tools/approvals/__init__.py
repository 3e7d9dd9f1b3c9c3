"""Approvals: a held call runs once, after a person has approved exactly that call."""
