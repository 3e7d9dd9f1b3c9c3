"""Fixtures for system tests. Nothing starts until a test requests it."""

import contextlib
import os
import resource
import signal
from pathlib import Path

import psutil
import pytest

from tests import harness
from tests.harness.leaks import LeakDetector
from tests.harness.servers import IS_COLOCATED, start_servers

pytest_plugins = [
    "tests.harness.fixtures.cli",
    "tests.harness.fixtures.forms",
    "tests.harness.fixtures.gitea",
    "tests.harness.fixtures.issuers",
    "tests.harness.fixtures.jobs",
    "tests.harness.fixtures.local_stack",
    "tests.harness.fixtures.mcp",
    "tests.harness.fixtures.models",
]


_MEMORY_DIRECTORY = "/dev/shm"
_MIN_FREE_MEMORY_BYTES = 12 * 2**30


def _can_store_files_in_memory():
    if not os.access(_MEMORY_DIRECTORY, os.W_OK):
        return False
    file_system = os.statvfs(_MEMORY_DIRECTORY)
    free_bytes = min(file_system.f_bavail * file_system.f_frsize, psutil.virtual_memory().available)
    # A container's limit includes these files. Without a limit, the file is absent or has "max".
    with contextlib.suppress(OSError, ValueError):
        free_bytes = min(free_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free_bytes >= _MIN_FREE_MEMORY_BYTES and not file_system.f_flag & os.ST_NOEXEC


@pytest.hookimpl(tryfirst=True)
def pytest_configure():
    # A MongoDB checkpoint syncs the files of every stack's database, and blocks the creation of
    # collections meanwhile. On a shared disk that can exceed the services' timeout of 10 s.
    if _can_store_files_in_memory():
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", _MEMORY_DIRECTORY)
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # 1,000 concurrent calls need more sockets than the default file descriptor limit allows.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192), hard))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # An intermittent leak is still a leak, so a test that uses `leaks` is never retried.
    for item in items:
        if item.get_closest_marker("timing") and "leaks" not in item.fixturenames:
            item.add_marker("retryable")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Real NATS and MongoDB: `.nats_url`, `.mongo_url`, `.database_url(name)`."""
    with start_servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="session")
def feature_environment(stack_env_forms, stack_env_jobs):
    """Environment variables for every stack."""
    return stack_env_forms | stack_env_jobs


@pytest.fixture(scope="session")
def stack(servers, feature_environment, tmp_path_factory):
    """Every service, shared by all tests. A test that stops one uses `start_stack` instead."""
    directory = tmp_path_factory.mktemp("stack")
    shared = harness.Stack(
        servers, directory, env=feature_environment, dedicated_nats=False, is_colocated=IS_COLOCATED
    )
    with contextlib.closing(shared):
        yield shared


def _provide_stack_factory(servers, feature_environment, tmp_path_factory):
    """Yield `start(services=None, env=None)`, which starts a stack with dedicated NATS."""
    with contextlib.ExitStack() as cleanup:

        def start(services=None, env=None, **options):
            directory = tmp_path_factory.mktemp("stack")
            private = harness.Stack(
                servers, directory, services, feature_environment | (env or {}), **options
            )
            return cleanup.enter_context(contextlib.closing(private))

        yield start


start_stack = pytest.fixture(_provide_stack_factory, name="start_stack")
start_module_stack = pytest.fixture(
    _provide_stack_factory, name="start_module_stack", scope="module"
)


@pytest.fixture
def admin(stack):
    """An httpx client with the deployment's admin key."""
    with stack.create_client() as client:
        yield client


@pytest.fixture
def api(stack):
    """An httpx client with the first key (`.key`) of a fresh organisation (`.organization`)."""
    with stack.create_organization_client() as client:
        yield client


@pytest.fixture
def start_upstream():
    """A function that starts an additional `Upstream`."""
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(
            contextlib.closing(harness.Upstream(**options))
        )


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture(scope="session")
def wait_until():
    return harness.wait_until


@pytest.fixture
def leaks(request):
    """Send canary values through Sidelane, then assert that none of them leaked."""
    return LeakDetector(lambda: request.getfixturevalue("stack"))
