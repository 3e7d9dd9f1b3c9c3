import pytest
from playwright.sync_api import expect

from tests.harness.binaries import require_binary
from tests.harness.chromium import CHROMIUM, open_chromium

expect.set_options(timeout=30_000)


# For one module at a time: while Playwright is open, no async test can run in this thread.
@pytest.fixture(scope="module")
def chromium():
    require_binary("Chromium", CHROMIUM)
    with open_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(chromium):
    """Return a factory of pages with separate cookies. Script errors and external requests fail."""
    contexts, errors = [], []

    def record_external_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:", "data:")):
            errors.append(request.url)

    def create_page(**options):
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("request", record_external_request)
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def page(open_page):
    return open_page()
