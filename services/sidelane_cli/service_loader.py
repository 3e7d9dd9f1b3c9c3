"""Imports the services of one process, without the optional dependencies that they never call."""

import importlib
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sidelane_contracts.services import get_package_name
lazy from sidelane_runtime.lifecycle import ServiceFactory


def load_services(names: Sequence[str], env: Mapping[str, str]) -> dict[str, ServiceFactory]:
    with hide_modules(_list_unused_modules(names, env)):
        return {
            name: importlib.import_module(f"{get_package_name(name)}.service").serve
            for name in names
        }


def _list_unused_modules(names: Collection[str], env: Mapping[str, str]) -> list[str]:
    """Return the modules that a library imports whenever they are installed."""
    unused_modules = []
    nats_urls = env.get("SIDELANE_NATS_URL", "").split(",")
    if not any(url.strip().startswith(("ws://", "wss://")) for url in nats_urls):
        # nats-py's WebSocket transport, 7 MB. The operator's dependencies install it.
        unused_modules.append("aiohttp")
    if "gateway" not in names:
        # FastStream's ASGI server, 2 MB.
        unused_modules.append("uvicorn")
    return unused_modules


@contextmanager
def hide_modules(names: Collection[str]) -> Iterator[None]:
    """Make an import of `names` raise ImportError. A module that is already loaded stays."""
    hidden_names = [name for name in names if name not in sys.modules]
    for name in hidden_names:
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        for name in hidden_names:
            del sys.modules[name]
