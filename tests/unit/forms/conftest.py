import asyncio

import pytest

from sidelane_forms.expressions.sandbox import Sandbox
from tests.harness.form_engine import FormDriver


@pytest.fixture(scope="module")
def async_runner():
    """One event loop for a module, so that its tests share the sandbox's workers."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def form_driver(async_runner, tmp_path_factory):
    sandbox = Sandbox(cpu_seconds=1)
    yield FormDriver(tmp_path_factory.mktemp("forms"), sandbox)
    async_runner(sandbox.close())


@pytest.fixture(scope="module")
def form_resolver(async_runner, form_driver):
    """A function `(*fields, values=..., lookups=..., **form_properties)` -> the resolution."""
    return lambda *fields, **options: async_runner(form_driver(*fields, **options))
