"""Accessibility checks with axe-core, and screenshots for visual review."""

import base64
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness.nodejs import install_nodejs
from tests.harness.packages import install_from_npm

AXE_VERSION = "4.14.2"

_COLOR_SCHEMES = ("light", "dark")
_VIEWPORTS = ({"width": 1280, "height": 800}, {"width": 390, "height": 800})
_MAX_SCREENSHOT_HEIGHT = 1500
_RUN_AXE = """async () => {
  // A colour that is in transition has an arbitrary contrast.
  for (const animation of document.getAnimations()) {
    if (animation instanceof CSSTransition) animation.finish();
  }
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


def assert_accessible(page):
    """Assert that axe-core finds no serious or critical violation in either colour scheme."""
    page.locator("main[aria-busy]").wait_for(state="detached")
    if not page.evaluate("'axe' in window"):
        page.evaluate(_read_axe_source())
    violations = []
    for color_scheme in _COLOR_SCHEMES:
        page.emulate_media(color_scheme=color_scheme)
        violations += [f"{color_scheme}, {violation}" for violation in page.evaluate(_RUN_AXE)]
    page.emulate_media(color_scheme="light")
    assert not violations, "\n".join(violations)


def save_screenshots(page, name):
    """Write `page` at desktop and phone width, light and dark, to `$TEST_SCREENSHOTS/NAME.png`.

    Does nothing unless that variable is set.
    """
    if not (output_directory := os.environ.get("TEST_SCREENSHOTS")):
        return
    original_viewport, images = page.viewport_size, []
    for color_scheme in _COLOR_SCHEMES:
        page.emulate_media(color_scheme=color_scheme)
        for viewport in _VIEWPORTS:
            page.set_viewport_size(viewport)
            page.evaluate("scrollTo(0, 0)")
            # The clip is wider than the viewport, so that horizontal overflow is visible.
            clip = {"x": 0, "y": 0, "width": 1600, "height": _MAX_SCREENSHOT_HEIGHT}
            image = page.screenshot(full_page=True, clip=clip, animations="disabled")
            images.append(f'<img src="data:image/png;base64,{base64.b64encode(image).decode()}">')
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(original_viewport)
    with page.context.browser.new_page() as sheet:
        sheet.set_content(
            '<body style="display: grid; grid-template-columns: auto auto; gap: 8px; margin: 0; '
            f'place-items: start; width: max-content; background: gray">{"".join(images)}'
        )
        sheet.locator("body").screenshot(path=Path(output_directory, f"{name}.png"))


@functools.cache
def _read_axe_source():
    # The installer runs an event loop, and Playwright already has one in this thread.
    with ThreadPoolExecutor() as executor, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(executor.submit(install_nodejs).result()), prepend=os.pathsep)
        return (install_from_npm("axe-core", AXE_VERSION) / "axe.min.js").read_text()
