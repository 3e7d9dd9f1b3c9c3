import json
from urllib.parse import parse_qsl, unquote, urlsplit

from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import Variables
from sidelane_validation.connector import ApiConnector
from sidelane_validation.parameters import check_argument_locations

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)

PIECES = [
    "{",
    "}",
    "{a}",
    "{@v}",
    "{$i}",
    "/",
    "\\",
    ".",
    "..",
    "?",
    "#",
    "&",
    "=",
    "%2e",
    " ",
    "\n",
]
adversarial_text = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)

FIELDS = {
    "name": "t",
    "parameters": {"properties": {"a": {}, "b": {}}},
    "install_values": {"i": {"value": "I"}},
    "call_variables": {"properties": {"v": {"type": "string"}}},
}
CONNECTOR = ApiConnector.model_validate(
    FIELDS
    | {
        "http_url": "https://example.com/x/{a}/y?q={b}",
        "request": {"method": "POST", "query": {"r": "<{b}{@v}>"}, "body": {"b": "{$i}{b}"}},
    }
)


@seeded
@given(a=adversarial_text, b=adversarial_text)
def test_argument_round_trips_or_is_rejected(a, b):
    arguments, compiled = {"a": a, "b": b}, CONNECTOR.compiled
    try:
        check_argument_locations("t", compiled.compiler.locations["argument"], (), arguments)
    except ServiceError:
        segments = [segment.partition(";")[0] for segment in a.replace("\\", "/").split("/")]
        assert a == "" or "." in segments or ".." in segments
        return
    rendered = compiled.render_request(
        CONNECTOR.build_template_values({}, Variables({"v": "V"}), arguments)
    )
    url = urlsplit(rendered.url)
    assert (url.netloc, url.fragment) == ("example.com", "")
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "x", a, "y"]
    assert parse_qsl(url.query, keep_blank_values=True) == [("q", b), ("r", f"<{b}V>")]
    assert json.loads(rendered.body) == {"b": "I" + b}


@seeded
@given(
    start=st.sampled_from(["", "https://", "https://example.com"]),
    url=adversarial_text,
    header=adversarial_text,
)
def test_no_value_changes_the_host_of_a_valid_template(start, url, header):
    request = {"headers": {"X-V": "{@v}", "X-H": header}}
    try:
        connector = parse_model(
            ApiConnector, FIELDS | {"http_url": start + url, "request": request}
        )
        connector.check_rules(Limits())
    except ServiceError:
        return
    rendered = [
        connector.compiled.render_request(
            connector.build_template_values({}, Variables({"v": text}), {"a": text})
        )
        for text in ("one", "@two.example")
    ]
    assert urlsplit(rendered[0].url).netloc == urlsplit(rendered[1].url).netloc
    assert not any("\n" in value for _, value in rendered[0].headers)
