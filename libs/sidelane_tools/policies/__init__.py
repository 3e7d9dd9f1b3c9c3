"""Policies: rules over every tool call, which an interceptor of the pipeline enforces."""
