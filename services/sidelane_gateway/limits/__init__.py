"""Admission control and rate limits, shared by the HTTP and NATS entry points."""
