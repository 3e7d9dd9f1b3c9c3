"""Organisations, keys and declarations: stored in MongoDB and cached in every process."""

from sidelane_runtime.records.record import Record
from sidelane_runtime.records.registry import Registry
from sidelane_runtime.records.retry import retry_on_conflict

__all__ = ["Record", "Registry", "retry_on_conflict"]
