"""Short secrets, `SCHEME token` secrets and plain values."""

import base64
import pickle
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_contracts.calls import ToolResult
from sidelane_core.masking import Masker, StreamMasker
from sidelane_core.masking.plain_values import build_value_masker
from sidelane_core.sensitive_values import Variables
from sidelane_forms.jobs.masking import OutputMasker
from sidelane_tools.results import mask_result, mask_variables


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pin4711", "[secret]"),
        ("bad key 'pin4711'.", "bad key '[secret]'."),
        ("spin4711 pin47110", "spin4711 pin47110"),
        (r"a\tpin4711\u201d", r"a\t[secret]\u201d"),
        ("%2Fpin4711%2F %70in4711", "%2F[secret]%2F [secret]"),
        ("密码pin4711无效", "密码[secret]无效"),
        ("cGluNDcxMQ== cGluNDcxMQ 70696e34373131", "[secret] [secret] [secret]"),
    ],
)
@pytest.mark.parametrize("padding", ["", " " * 40_000], ids=["small", "large"])
def test_short_secret_is_masked_as_whole_word(text, expected, padding):
    masker = pickle.loads(pickle.dumps(Masker(["pin4711"])))
    assert masker.mask_text(text + padding) == expected + padding


def test_existing_mask_is_not_masked_again():
    assert Masker(["secret"]).mask_text("[secret] secret") == "[secret] [secret]"
    masker = OutputMasker(["secret"])
    assert masker.feed("secret topsecret\n") + masker.flush() == "[secret] top[secret]\n"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["pin4711", "ab cd", "ab%20cd", "ab", "x", " ", "\n", "%2F"])),
    st.lists(st.integers(0, 60)),
)
def test_stream_matches_masker_for_any_chunking(pieces, offsets):
    text, secrets = "".join(pieces), ["pin4711", "ab cd"]
    stream = StreamMasker(secrets)
    chunks = [text[start:end] for start, end in pairwise([0, *sorted(offsets), None])]
    assert "".join(map(stream.feed, chunks)) + stream.flush() == Masker(secrets).mask_text(text)


@pytest.mark.parametrize(
    "secret",
    [
        "token fake-0001",
        "Bearer  fake-0001",
        'Token token="fake-0001"',
        "Basic " + base64.b64encode(b"ada:fake-0001").decode(),
    ],
)
def test_credential_is_masked_without_its_scheme(secret):
    text = f"bad key fake-0001 in {secret}"
    assert Masker([secret]).mask_text(text) == "bad key [secret] in [secret]"


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (1, "/v1/accounts/1/orders?id=1", "/v1/accounts/[secret]/orders?id=[secret]"),
        (1, "HTTP/1.1 127.0.0.1 401 1.5 TypeError on line 1", None),
        (12, "2027-12-01T12:00:00", None),
        (20, "a%20b 20.", "a%20b [secret]."),
        (
            404,
            "api__t failed: the API answered 404. 404",
            "api__t failed: the API answered 404. [secret]",
        ),
        (7.0, "7 7.0 7.01", "[secret] [secret] 7.01"),
        (-1.5, "at -1.5", "at [secret]"),
        ("fr", "frère fr_x /fr/", "frère fr_x /[secret]/"),
        ("failed", "api__t failed. failed", "api__t failed. [secret]"),
        ("Ada King", "Ada+King Ada%20King King", "[secret] [secret] King"),
        (
            False,
            '{"ok": false, "name": false} ?x=False',
            '{"ok": false, "name": [secret]} ?x=[secret]',
        ),
        ("", "a b", None),
        ("-", "a - b", None),
    ],
)
def test_plain_value_is_masked_and_other_text_is_unchanged(value, text, expected):
    assert build_value_masker([("name", value)]).mask_text(text) == (expected or text)


async def test_short_strings_do_not_corrupt_content_blocks():
    result = ToolResult.from_text("bad text type", "tool_error")
    assert (
        await mask_result(result, Masker(["text", "type"]))
    ).get_text() == "bad [secret] [secret]"
    data = base64.b64encode(bytes(range(256)) + b"\0a\0")
    image = b'[{"type":"image","mimeType":"image/png","data":"%b"}]' % data
    result = ToolResult(content=image, error="tool_error")
    variables = Variables({"a": "image", "b": "a", "c": "png"})
    assert (await mask_variables(result, variables)).parse_blocks() == result.parse_blocks()
