import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness.api import assert_rejected, call_tool_ok, create_connector, post_call

URL = "https://api.example.com"


@pytest.mark.parametrize("path", ["/tools", "/v1/tools", "/tools/"])
@pytest.mark.parametrize("header", ["Authorization", "x-api-key"])
def test_either_header_and_either_prefix_work(stack, api, path, header):
    value = f"bearer {api.key}" if header == "Authorization" else api.key
    response = httpx.get(stack.url + path, headers={header: value}, trust_env=False)
    assert response.json() == {"data": [], "next_cursor": None}


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/nowhere", 404), ("PUT", "/keys", 405), ("GET", "/keys?limit=0", 422)],
)
def test_error_is_a_problem_with_a_trace_id(api, method, path, status):
    response = api.request(method, path)
    assert assert_rejected(response, status)[1]
    assert re.fullmatch("[0-9a-f]{32}", response.headers["x-trace-id"])


def test_resource_is_addressed_by_id_or_name_and_can_be_renamed(api):
    created = create_connector(api, URL)
    assert api.get(f"/api_connectors/{created['id']}").json() == created
    assert (
        api.patch("/api_connectors/t", json=created | {"name": "u"}).json()["tool_name"] == "api__u"
    )
    assert api.get("/api_connectors/t").status_code == 404
    assert api.delete("/api_connectors/u").status_code == 204
    assert assert_rejected(post_call(api, "api__u"), 404)
    assert create_connector(api, URL, "u")["version"] == 1


def test_concurrent_creates_with_one_name_succeed_once(api):
    def create_connector(_):
        return api.post("/api_connectors", json={"name": "t", "http_url": URL}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(create_connector, range(8))) == [201] + [409] * 7


def test_if_match_guards_a_patch(api):
    create_connector(api, URL)
    headers = {"If-Match": api.get("/api_connectors/t").headers["etag"]}
    assert (
        api.patch("/api_connectors/t", json={"description": "a"}, headers=headers).status_code
        == 200
    )
    assert_rejected(api.patch("/api_connectors/t", json={"description": "b"}, headers=headers), 412)
    assert api.get("/api_connectors/t").json()["description"] == "a"


def test_concurrent_patches_are_all_applied(api):
    create_connector(api, URL)
    patches = [{"description": "a"}, {"timeout_seconds": 7}, {"http_url": URL + "/b"}]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda patch: api.patch("/api_connectors/t", json=patch), patches))
    stored = api.get("/api_connectors/t").json()
    assert all(patch.items() <= stored.items() for patch in patches)


@pytest.mark.parametrize("path", ["/api_connectors", "/tools"])
def test_list_is_paginated(api, path):
    for name in "abcde":
        create_connector(api, URL, name)
    pages, params = [], {"limit": 2}
    while params.get("cursor", True):
        page = api.get(path, params=params).json()
        pages.append("".join(entry["name"][-1] for entry in page["data"]))
        params["cursor"] = page["next_cursor"]
    assert pages == ["ab", "cd", "e"]


def test_body_with_bom_and_crlf_is_parsed(api):
    text = json.dumps({"name": "t", "http_url": URL, "description": "é"}, indent=2)
    body = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert api.post("/api_connectors", content=body).json()["description"] == "é"


@pytest.mark.parametrize("body", [b"{", b'{"a": NaN}', b"\xff", b"[" * 100_000, b'"\\ud800"'])
def test_invalid_json_is_rejected_with_its_line_number(api, body):
    assert "line 1" in assert_rejected(api.post("/tools/api__t/call", content=body), 400)[1]


def test_body_over_the_limit_is_rejected_with_or_without_a_length(api, upstream):
    create_connector(api, upstream.url)
    chunks = [b" " * 2**20] * 17
    for content in b"".join(chunks), iter(chunks):
        assert_rejected(api.post("/tools/api__t/call", content=content), 413)
    assert not call_tool_ok(api)["is_error"]


def test_docs_page_loads_no_external_resource(stack):
    with httpx.Client(base_url=stack.url, trust_env=False) as browser:
        page = browser.get("/docs").text
        links = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert len(links) >= 2 and "://" not in page
        assert all(browser.get(link).status_code == 200 for link in links)
        assert "/tools/{name}/call" in browser.get("/openapi.json").json()["paths"]
