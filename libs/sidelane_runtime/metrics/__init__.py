"""Prometheus metrics, and the port that serves them together with the probes."""

from sidelane_runtime.metrics.families import Counter, Histogram, register_gauge

__all__ = ["Counter", "Histogram", "register_gauge"]
