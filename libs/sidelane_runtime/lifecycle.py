"""Starting and stopping the services of one process."""

import asyncio
import copy
import gc
import logging
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import uvloop

from sidelane_contracts.base import Empty, build_ping_subject
from sidelane_runtime.bus import Bus
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.events import EventPublisher
from sidelane_runtime.metrics.server import serve_probes
from sidelane_runtime.mongo.database import Store
from sidelane_runtime.records import Registry
from sidelane_runtime.records.live_registry import LiveRegistry
from sidelane_runtime.settings import Settings, StartupError, load_settings
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_runtime.telemetry.logs import configure_logs
from sidelane_runtime.telemetry.tracing import export_spans
from sidelane_runtime.vault_client import VaultClient

log = logging.getLogger(__name__)


class Runtime:
    """The dependencies of a service. Those of one process share all but `name` and `events`."""

    def __init__(self, name: str, settings: Settings, bus: Bus, store: Store) -> None:
        self.name = name
        self.settings = settings
        self.bus = bus
        self.store = store
        self.tasks = BackgroundTasks()
        self.events = EventPublisher(bus, settings, name)
        self.registry: Registry = LiveRegistry(store, bus, self.tasks)
        self.vault = VaultClient(bus)
        self.cipher = DocumentCipher(store, self.vault, self.tasks)
        # Awaited concurrently on SIGTERM, before the bus drains, to stop and finish work.
        self.before_stop: list[Callable[[], Awaitable[None]]] = []
        # Awaited after the bus has drained, to write what the last requests left in memory.
        self.after_drain: list[Callable[[], Awaitable[None]]] = []

    def copy_for_service(self, service: str) -> Runtime:
        runtime = copy.copy(self)
        runtime.name = service
        runtime.events = EventPublisher(self.bus, self.settings, service)
        return runtime


ServiceFactory = Callable[[Runtime], AbstractAsyncContextManager[None]]


def run_services(services: Mapping[str, ServiceFactory]) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit code."""
    name = "+".join(services)
    try:
        settings = load_settings(Settings)
        configure_logs(name, settings.log_level)
        _raise_open_file_limit()
        with export_spans(name):
            uvloop.run(_serve_until_stopped(name, services, settings))
    except StartupError as error:
        print(f"sidelane {name}: {error}", file=sys.stderr)
        return 2
    except Exception:
        log.exception("%s failed", name)
        return 1
    return 0


async def _serve_until_stopped(
    name: str, services: Mapping[str, ServiceFactory], settings: Settings
) -> None:
    async with AsyncExitStack() as stack:
        probes = await stack.enter_async_context(serve_probes(name))
        first_service, *other_services = services
        bus = await stack.enter_async_context(Bus.connect(settings, first_service))
        bus.local_services.update(services if other_services else ())
        store = await stack.enter_async_context(Store.connect(settings))
        runtime = Runtime(first_service, settings, bus, store)
        runtimes = [runtime, *map(runtime.copy_for_service, other_services)]
        for service_runtime in runtimes:
            stack.push_async_callback(service_runtime.events.close)
        stack.push_async_callback(runtime.tasks.close)
        stop_event = asyncio.Event()
        for signal_number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        # The gateway starts last, so that its port opens when the others have their handlers.
        for service_runtime in sorted(runtimes, key=lambda other: other.name == "gateway"):
            service = service_runtime.name
            await stack.enter_async_context(services[service](service_runtime))
            await bus.register_handler(build_ping_subject(service), _handle_ping)
        # Objects allocated so far are permanent, and calls create few reference cycles.
        gc.freeze()
        # A collection blocks the loop, so the young generations stay small and the oldest is rare.
        gc.set_threshold(10_000, 1, 100)
        await bus.flush()
        probes.is_ready = lambda: bus.nats.is_connected and not stop_event.is_set()
        log.info("ready")
        await stop_event.wait()
        log.info("stopping")
        await asyncio.gather(*(callback() for callback in runtime.before_stop))
        await bus.drain(settings.drain_seconds)
        await asyncio.gather(*(callback() for callback in runtime.after_drain))


async def _handle_ping(request: Empty) -> Empty:
    return request


def _raise_open_file_limit() -> None:
    """Raise RLIMIT_NOFILE: the usual soft limit of 1,024 is below the number of calls in flight."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, 65536)), hard_limit)
        )
