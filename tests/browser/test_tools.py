import re

from playwright.sync_api import expect

from tests.browser.steps import add_row, click_button, click_link, fill_inputs, get_card, get_input
from tests.harness.api import (
    TOKEN,
    VALUES,
    assert_created,
    build_orders_connector,
    create_connector,
)
from tests.harness.chromium import navigate_to_route, sign_in
from tests.harness.fakes.model import build_tool_call_response


def test_registering_the_orders_connector_and_calling_it(page, api, upstream):
    sign_in(page, api)
    click_link(page, "Add a connector")
    parameters = '{"type": "object", "properties": {"status": {"type": "string"}}}'
    url = upstream.url + "/v1/accounts/{@account_id}/orders"
    fill_inputs(page, {"Name": "orders", "URL": url, "Parameters": parameters})
    add_row(page, "query parameter", {"Name": "status", "Value": "{status}"})
    add_row(page, "header", {"Name": "Authorization", "Value": "Bearer {@customer_token}"})
    add_row(page, "call variable", {"Name": "account_id", "Required": True})
    click_button(page, "Create")
    expect(get_input(page, "Call variables")).to_have_accessible_description(
        re.compile("customer_token")
    )
    add_row(page, "call variable", {"Name": "customer_token", "Type": "secret", "Required": True})
    click_button(page, "Create")

    click_link(page, "Try it")
    fill_inputs(page, {"status": "open", "account_id": "A-10442"})
    click_button(page, "Call")
    expect(get_input(page, "customer_token")).to_have_accessible_description(
        re.compile("requires customer_token")
    )
    fill_inputs(page, {"customer_token": TOKEN})
    add_row(page, "value", {"Name": "region", "Value": "eu"})
    click_button(page, "Call")
    expect(get_card(page, "The application sent")).to_contain_text("A-10442")
    expect(get_card(page, "The model saw")).to_contain_text("Bearer [secret]")
    expect(get_card(page, "Each tool got").locator(".chip")).to_have_text([*VALUES, "region"])
    [request] = upstream.requests
    assert request.raw_path == "/v1/accounts/A-10442/orders?status=open"
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    browser_storage = page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, document.cookie])"
    )
    assert TOKEN not in page.inner_text("body") + page.url + browser_storage

    get_card(page, "Each tool got").get_by_role("link").click()
    expect(get_card(page, "Waterfall")).to_contain_text("api__orders")
    expect(page.locator(".description-list").first).to_contain_text("region")


def test_edit_preserves_secrets_and_unmodified_fields(page, api, upstream):
    original = create_connector(
        api,
        upstream.url,
        request={
            "method": "POST",
            "headers": {"X-Key": "{$key}"},
            "body": {"id": 2**63 + 1, "n": "{$n}"},
        },
        install_values={
            "key": {"type": "secret", "value": TOKEN},
            "n": {"type": "integer", "value": 1},
        },
        auth={"type": "bearer", "token": "a-stored-token"},
    )
    navigate_to_route(sign_in(page, api), f"#/api_connectors/{original['id']}")
    expect(page.locator(".badge", has_text="Set").locator("visible=true")).to_have_count(2)
    fill_inputs(page, {"Method": "PUT"})
    fill_inputs(get_input(page, "Install values"), {"Value": "two"})
    click_button(page, "Save")
    expect(get_input(page, "Install values")).to_have_accessible_description(
        re.compile("n: Write a number")
    )
    fill_inputs(get_input(page, "Install values"), {"Value": "2"})
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    api.post("/tools/api__t/call")
    [request] = upstream.requests
    assert (request.method, request.json()) == ("PUT", {"id": 2**63 + 1, "n": 2})
    assert request.headers["X-Key"] == TOKEN
    assert request.headers["Authorization"] == "Bearer a-stored-token"

    api.patch("/api_connectors/t", json={"description": "Theirs."})
    fill_inputs(page, {"Description": "Mine."})
    click_button(page, "Save")
    expect(page.get_by_text("Someone else saved this")).to_be_visible()
    expect(get_input(page, "Description")).to_have_value("Mine.")


def test_agent_creation_chat_and_evaluation(page, api, upstream, start_model):
    model = start_model(build_tool_call_response("api__orders", status="open"), "Two are open.")
    upstream.default = lambda request: {"open": 2}
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    navigate_to_route(sign_in(page, api), "#/agents/new")
    fill_inputs(page, {"Name": "support", "Model": model.name})
    add_row(page, "tool", {"Name": "api__orders"})
    click_button(page, "Create")
    expect(get_card(page, "Variables that its tools need")).to_contain_text("customer_token")
    click_link(page, "Chat")
    fill_inputs(page, {"Message": "What is open?", **VALUES})
    click_button(page, "Send")
    expect(get_card(page, "The model saw")).to_contain_text("Two are open.")
    expect(get_card(page, "Each tool got").locator(".chip")).to_have_text(list(VALUES))
    assert "A-10442" not in get_card(page, "The model saw").inner_text() + model.received_text

    navigate_to_route(page, "#/eval_suites/new")
    fill_inputs(page, {"Name": "basics", "Agent": "support"})
    click_button(page, "Create")
    click_link(page, "New scenario")
    expect(page.locator("h1")).to_have_text("New scenario")
    fill_inputs(page, {"Name": "open", "Message": "What is open?", "The answer contains": "Two"})
    add_row(page, "value", {"Name": "account_id", "Value": "A-1"})
    click_button(page, "Create")
    expect(page.locator("h1")).to_have_text("open")
    click_link(page, "Suite")
    click_button(page, "Run")
    add_row(page, "value", {"Name": "customer_token", "Type": "secret", "Secret value": TOKEN})
    click_button(page.get_by_role("dialog"), "Run")
    expect(page.get_by_text("Every expectation held.", exact=True)).to_be_visible()


def test_composing_tools_and_scheduling_them(page, api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    sign_in(page, api)

    def create_record(collection, values, *rows):
        navigate_to_route(page, f"#/{collection}/new")
        fill_inputs(page, values)
        for item_name, row in rows:
            add_row(page, item_name, row)
        click_button(page, "Create")
        expect(page.locator("h1")).to_have_text(values["Name"])

    create_record(
        "aliases", {"Name": "open", "Tool": "api__orders", "Fixed arguments": '{"status": "open"}'}
    )
    create_record("scripts", {"Name": "sum", "Source": "1 + 1"})
    create_record("mcp_servers", {"Name": "crm", "URL": upstream.url + "/mcp"})
    create_record("toolsets", {"Name": "shop"}, ("tool", {"Tool or glob": "alias__*"}))
    expect(get_card(page, "What it offers")).to_contain_text("alias__open")
    create_record(
        "publications", {"Name": "ours", "Tool": "api__orders", "Organisations": "default"}
    )
    steps = {"Id": "a", "Tool": "script__sum"}, {"Id": "b", "Tool": "alias__open", "After": "a"}
    create_record("workflows", {"Name": "both"}, *(("step", step) for step in steps))
    create_record(
        "schedules",
        {"Name": "yearly", "Cron": "0 0 1 1 *", "Kind": "A workflow", "Workflow": "both"},
        ("value", {"Name": "account_id", "Value": "A-1"}),
        ("value", {"Name": "customer_token", "Type": "secret", "Secret value": TOKEN}),
    )
    fill_inputs(page, {"Value": "A-2"})
    click_button(page, "Save")
    expect(page.get_by_text("Version 2")).to_be_visible()
    click_button(page, "Run now")
    expect(get_card(page, "Steps").locator(".badge")).to_have_text(["completed", "completed"])
    # The proxy polls the same upstream for the MCP server's tools.
    (orders_request,) = (request for request in upstream.requests if request.raw_path != "/mcp")
    assert orders_request.raw_path == "/v1/accounts/A-2/orders?status=open"
    assert orders_request.headers["Authorization"] == f"Bearer {TOKEN}"


def test_installing_what_another_organisation_published(page, stack, api, upstream):
    publisher = stack.create_organization_client()
    create_connector(publisher, upstream.url, auth={"type": "bearer", "token": "the-publishers"})
    publication = {"name": "ours", "tool": "api__t", "credential": "installer"}
    assert_created(
        publisher.post(
            "/publications", json=publication | {"organizations": [api.organization["name"]]}
        )
    )
    navigate_to_route(sign_in(page, api), "#/offers")
    click_button(page.get_by_role("row").filter(has_text=publisher.organization["name"]), "Install")
    fill_inputs(page, {"Kind": "Bearer token", "Token": TOKEN})
    click_button(page.get_by_role("dialog"), "Install")
    expect(get_card(page, "Installed")).to_contain_text("api__ours")
    api.post("/tools/api__ours/call")
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_key_is_shown_once_and_an_emptied_policy_allows_nothing(page, stack, api, upstream):
    create_connector(api, upstream.url)
    navigate_to_route(sign_in(page, api), "#/keys/new")
    fill_inputs(page, {"Name": "shop", "Tools that it may call": ""})
    click_button(page, "Create")
    key = page.get_by_role("dialog").locator("pre").inner_text()
    click_button(page, "Done")
    expect(page.locator("h1")).to_have_text("shop")
    assert key not in page.content()
    assert stack.create_client(key).get("/tools").json()["data"] == []
    click_button(page, "Delete")
    click_button(page, "Delete key")
    expect(page.locator("h1")).to_have_text("Keys")
    assert stack.create_client(key).get("/tools").status_code == 401


def test_filter_searches_beyond_the_first_page(page, api, upstream):
    bodies = [{"name": f"t{number:03}", "http_url": upstream.url} for number in range(120)]
    declarations = [{"collection": "api_connectors", "body": body} for body in bodies]
    assert api.post("/apply", json={"declarations": declarations}).status_code == 200
    navigate_to_route(sign_in(page, api), "#/tools")
    expect(page.locator("tbody tr")).to_have_count(50)
    click_button(page, "Show more")
    expect(page.locator("tbody tr")).to_have_count(100)
    fill_inputs(page, {"Filter": "T119"})
    expect(page.locator("tbody .name")).to_have_text(["api__t119"])
