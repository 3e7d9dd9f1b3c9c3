"""Imports that take too long for the event loop."""

import asyncio
import importlib

# Not `sys.modules`, which has a module while another thread is still executing it.
_imported_names: set[str] = set()


async def import_in_thread(name: str) -> None:
    """Load the module `name`, so that the first use of its `lazy import` does not block."""
    if name not in _imported_names:
        await asyncio.to_thread(importlib.import_module, name)
        _imported_names.add(name)
