"""Connections to hosted servers. Each runs until it is cancelled or raises `RunnerError`."""
