import contextlib
import re

from playwright.sync_api import expect

from tests.browser.steps import click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import call_tool_ok, create_connector
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.fakes.identity_provider import FakeIdentityProvider, build_user_claims
from tests.harness.sessions import create_password_user


def test_signing_in_by_keyboard_shows_only_what_the_role_allows(page, stack, admin):
    user = create_password_user(admin)
    page.goto(stack.url)
    expect(get_input(page, "Username")).to_be_focused()
    page.keyboard.type(user["username"])
    page.keyboard.press("Tab")
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("The username or the password is wrong.")).to_be_visible()
    get_input(page, "Password").fill(user["password"])
    page.keyboard.press("Enter")
    expect(page.locator("nav a")).to_have_text(
        ["Approvals", "Forms", "Assistant", "Jobs", "Planner", "Stored jobs"]
    )
    click_button(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_sign_in_link_is_removed_from_the_url_and_is_single_use(open_page, start_up):
    up = start_up()
    [link] = re.findall(r"\S+#link=\S+", up.output)
    first, second = open_page(), open_page()
    first.goto(link)
    expect(first).to_have_url(f"{up.url}/console#/overview")
    second.goto(link)
    expect(second.get_by_text("This link was used already")).to_be_visible()


def test_user_input_survives_session_expiry(page, api):
    navigate_to_route(sign_in(page, api), "#/scripts/new")
    fill_inputs(page, {"Name": "sum", "Source": "1 + 1"})
    page.context.clear_cookies()
    click_button(page, "Create")
    click_button(page, "Use a key instead")
    fill_inputs(page, {"Key": api.key})
    click_button(page, "Sign in")
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text("sum")


def test_signing_out_after_the_cookie_has_expired(page, api):
    sign_in(page, api).context.clear_cookies()
    click_button(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_link_replaces_a_session_only_after_confirmation(page, stack, admin, api):
    sign_in(page, admin)
    link = stack.url + api.post("/auth/links").json()["path"]
    for choice, org in [("Stay", "default"), ("Use the link", api.organization["name"])]:
        page.goto(link)
        click_button(page, choice)
        expect(page.locator("aside footer")).to_contain_text(org)


def test_the_overview_counts_a_call(page, api, upstream):
    call_tool_ok(api, create_connector(api, upstream.url)["tool_name"])
    sign_in(page, api)
    expect(page.locator(".bar .succeeded")).to_have_count(1)
    expect(get_card(page, "Busiest tools")).to_contain_text("api__t")


def test_single_sign_on(page, start_stack):
    with contextlib.closing(FakeIdentityProvider()) as provider:
        stack = provider.configure_gateway(start_stack(["gateway", "audit"]))
        page.goto(stack.url)
        provider.user_claims = build_user_claims("strangers")
        click_link(page, "Continue with single sign-on")
        expect(page.get_by_text("None of your groups has a role")).to_be_visible()
        provider.user_claims = build_user_claims("developers")
        page.goto(f"{stack.url}/console#/approvals")
        click_link(page, "Continue with single sign-on")
        expect(page.locator("aside footer")).to_contain_text(
            provider.user_claims["preferred_username"]
        )
        expect(page.locator("h1")).to_have_text("Approvals")

        # When the session ends, sign-in opens in another tab, so the user's input is preserved.
        click_link(page, "Audit")
        fill_inputs(page, {"Tool": "half a name"})
        stack.db.sessions.delete_many({})
        page.evaluate(
            "import('/console/lib/api.js').then((api) => api.getJson('/tools').catch(() => {}))"
        )
        click_link(page, "Continue with single sign-on")
        expect(page.get_by_label("Tool", exact=True)).to_have_value("half a name")


def test_every_page_renders_within_a_mobile_viewport(open_page, admin):
    page = sign_in(open_page(viewport={"width": 360, "height": 740}), admin)
    routes = page.locator("nav a").evaluate_all("(links) => links.map((link) => link.hash)")
    assert len(routes) > 20
    for route in routes:
        navigate_to_route(page, route)
        editor = page.locator("a[href$='/new']")
        for editor_route in [None, *(link.get_attribute("href") for link in editor.all()[:1])]:
            if editor_route:
                navigate_to_route(page, editor_route)
            assert "cannot be shown" not in page.inner_text("main"), page.url
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
    click_button(page, "Menu")
    click_link(page, "Audit")
    expect(page.locator("h1")).to_have_text("Audit")
