"""The system's Chromium, headless."""

import contextlib
import shutil

# The headless shell opens a page with a fifth of the CPU time of the full browser.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
CHROMIUM = next(filter(None, map(shutil.which, _PROGRAMS)), None)

# Disable background traffic, so that Chromium connects only to the pages under test.
_OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def open_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE_FLAGS)
        with contextlib.closing(browser):
            yield browser


def sign_in(page, client):
    """Sign `page` in with a one-time link for `client`'s key."""
    page.goto(str(client.base_url.join(client.post("/auth/links").json()["path"])))
    page.locator(".shell h1").wait_for()
    return page


def navigate_to_route(page, route):
    """Navigate `page` to the console's `route`, discarding edits, and wait for the new content."""
    previous_content = page.locator("main > *").element_handle()
    script = """async (route) => {
        (await import('/console/lib/unsaved_edits.js')).discardEdits();
        (await import('/console/lib/router.js')).navigateTo(route);
    }"""
    page.evaluate(script, route)
    previous_content.wait_for_element_state("hidden")
