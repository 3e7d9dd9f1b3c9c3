"""Faults, outages, overload and a soak, on real processes. See docs/operations/reliability.md."""
