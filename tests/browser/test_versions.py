"""The history page: diffs, and restoring a version."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible, save_screenshots
from tests.browser.steps import click_button, click_link, fill_inputs, get_card
from tests.harness.api import call_tool_ok, create_connector
from tests.harness.chromium import navigate_to_route, sign_in

# Returns the seeded cases whose diff does not reproduce both inputs.
FIND_WRONG_DIFFS = """async () => {
    const { diffLines } = await import("/console/lib/diff.js");
    let state = 1;
    const nextInteger = (limit) => (state = (state * 48271) % 2147483647) % limit;
    const makeLines = () => Array.from({ length: nextInteger(9) }, () => "abc"[nextInteger(3)]);
    const cases = Array.from({ length: 2000 }, () => [makeLines(), makeLines()]);
    return cases.filter(([before, after]) => {
        const joinWithout = (omittedSign) => diffLines(before, after)
            .filter(([sign]) => sign !== omittedSign).map(([, line]) => line).join();
        return joinWithout("+") !== before.join() || joinWithout("-") !== after.join();
    });
}"""


def test_a_version_is_compared_and_restored_with_its_secrets(page, api, upstream):
    def build_fields(prefix):
        return {
            "description": f"Orders.\nThe {prefix} text.\nOf one customer.",
            "auth": {"type": "bearer", "token": f"{prefix}-token"},
            "install_values": {"key": {"type": "secret", "value": f"{prefix}-key"}},
            "request": {"headers": {"X-Key": "{$key}"}},
        }

    record = create_connector(api, upstream.url, **build_fields("first"))
    api.patch("/api_connectors/t", json=build_fields("second")).raise_for_status()
    api.patch("/api_connectors/t", json={"timeout_seconds": 5}).raise_for_status()
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{record['id']}")
    click_link(page, "History")
    expect(get_card(page, "From version 2 to 3").locator("code")).to_have_text(["timeout_seconds"])
    expect(page.get_by_role("button", name="Restore")).to_have_count(0)
    assert page.evaluate(FIND_WRONG_DIFFS) == []

    click_link(page, "Version 1")
    diff = get_card(page, "From version 3 to 1")
    expect(diff.locator("del").first).to_have_text("- The second text.")
    expect(diff.locator("ins").first).to_have_text("+ The first text.")
    expect(diff).to_contain_text("auth.token is a different secret.")
    assert_accessible(page)
    save_screenshots(page, "history")

    click_button(page, "Restore")
    click_button(page.get_by_role("dialog"), "Restore")
    dialog = page.get_by_role("dialog", name="Give the secrets again")
    expect(dialog).to_contain_text("The secret auth.token must be given again")
    assert_accessible(page)
    fill_inputs(
        dialog, {"auth.token": "first-token", "Use the current install_values.key.value": True}
    )
    click_button(dialog, "Restore")
    expect(page.get_by_text("Version 4", exact=True)).to_be_visible()
    call_tool_ok(api)
    headers = upstream.requests[0].headers
    assert (headers["Authorization"], headers["X-Key"]) == ("Bearer first-token", "second-key")
    assert api.get("/api_connectors/t").json()["timeout_seconds"] == 30
