"""Benchmarks: `python -m tests.benchmarks --help`. They are not run by pytest."""
