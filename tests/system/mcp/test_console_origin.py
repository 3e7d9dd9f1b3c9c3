from tests.harness.mcp_calls import create_record, post_mcp_request
from tests.harness.sessions import create_console_client, create_signed_in_client

ORIGIN = {"Origin": "https://sidelane.example"}


def test_only_a_console_session_may_call_from_an_unlisted_origin(stack, api):
    create_record(api, "toolsets", name="all", tools=[])
    token = api.post("/auth/links").json()["path"].partition("#link=")[2]
    console = create_signed_in_client(stack, link=token)

    def get_status(client, **headers):
        return post_mcp_request(client, "tools/list", headers=ORIGIN | headers).status_code

    assert get_status(console) == 200
    assert get_status(console, **{"sec-fetch-site": "cross-site"}) == 403
    assert get_status(console, authorization=f"Bearer {api.key}") == 403
    assert get_status(create_console_client(stack)) == 403
    assert get_status(create_console_client(stack), cookie="sidelane_session=unknown") == 401
