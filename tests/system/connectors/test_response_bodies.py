"""Charsets, media types and compression that real APIs use."""

import zlib

import pytest
from aiohttp import web

from tests.harness.api import call_tool_ok, create_connector, get_result_text

XML = '<?xml version="1.0" encoding="%s"?><a>Küche</a>'
HTML = '<html><meta charset="windows-1252">Küche €'


def call_with_response(api, upstream, body, content_type, status=200, **headers):
    headers["Content-Type"] = content_type
    upstream.default = lambda _: web.Response(body=body, status=status, headers=headers)
    create_connector(api, upstream.url)
    return call_tool_ok(api)


@pytest.mark.parametrize(
    ("text", "encoding", "content_type"),
    [
        (XML % "ISO-8859-1", "latin-1", "application/xml"),
        (XML % "UTF-16", "utf-16", "application/soap+xml"),
        (XML % "UTF-16", "utf-8", "text/xml"),
        (XML % "unknown", "utf-8", "text/xml"),
        (XML % "ISO-8859-1", "utf-8", "text/xml; charset=utf-8"),
        (HTML, "cp1252", "text/html"),
        (f'["{HTML}"]', "utf-8", "text/plain"),
        ("SELECT 'ü'", "utf-8", "application/sql"),
        ('{"a":1}\n{"a":2}', "utf-8", "application/jsonl"),
    ],
)
def test_body_is_decoded_with_its_own_charset(api, upstream, text, encoding, content_type):
    result = call_with_response(api, upstream, text.encode(encoding), content_type)
    assert get_result_text(result) == text


@pytest.mark.parametrize("content_type", ["application/x-amz-json-1.1", "application/x-json"])
def test_vendor_json_is_structured(api, upstream, content_type):
    result = call_with_response(api, upstream, b'{"a":1}', content_type)
    assert result["structured_content"] == {"a": 1}


@pytest.mark.parametrize("content_type", ["application/x-amz-json-1.0", "application/pdf"])
def test_error_message_is_kept_in_any_media_type(api, upstream, content_type):
    result = call_with_response(api, upstream, b"no such table", content_type, 400)
    assert get_result_text(result).endswith("answered 400.\nno such table")


@pytest.mark.parametrize("wbits", [-15, 9, 15, 31])
def test_deflate_is_read_with_or_without_a_wrapper(api, upstream, wbits):
    body = zlib.compress(b"text " * 100, wbits=wbits)
    headers = {"Content-Encoding": "deflate"}
    result = call_with_response(api, upstream, body, "text/plain", **headers)
    assert get_result_text(result) == "text " * 100
