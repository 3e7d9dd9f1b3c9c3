import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_core.masking import Masker
from tests.unit.core.masking.encoders import (
    ENCODERS,
    ESCAPERS,
    decode_as_latin1,
    escape_json,
    escape_utf16,
)

TOKEN = "fake-token-0001"
SECRETS = [
    TOKEN,
    "Zm9v+YmFy/~~~???>>>==",
    "fake-tökén-€-😀",
    "a b&c<d>\"e'f/g+h",
    "ö and ü + more",
    "C:\\new\\table<%41&amp;>",
    "-----BEGIN-----\nMIIB\tkey\n-----END-----",
]
CHARACTERS = st.sampled_from("\\%&\"'/+ <;#nu014abö😀\n") | st.characters(codec="utf-8")
ANY_SECRET = st.text(CHARACTERS, min_size=8, max_size=24).filter(lambda text: "|" not in text)
seeded = settings(derandomize=True, deadline=None, max_examples=300)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("secret", SECRETS)
def test_an_echo_is_masked_under_any_two_encodings(secret, encoder):
    masker = Masker([secret])
    for name, outer in ESCAPERS.items():
        left, right = outer("(a&b) "), outer(' "50%" ')
        text = left + outer(ENCODERS[encoder](secret)) + right
        assert masker.mask_text(text) == f"{left}[secret]{right}", name


@pytest.mark.parametrize("secret", SECRETS)
def test_json_inside_json_is_masked_and_stays_json(secret):
    value = secret
    for _ in range(4):
        value = json.dumps({"v": value})
    value = Masker([secret]).mask_text(value)
    for _ in range(4):
        value = json.loads(value)["v"]
    assert value == "[secret]"


@seeded
@given(ANY_SECRET, st.randoms(use_true_random=False), st.text(CHARACTERS), st.text(CHARACTERS))
def test_any_mix_of_json_escapes_is_found(secret, rng, before, after):
    encoders = [escape_json, escape_utf16, lambda c: escape_json(c, ensure_ascii=False)]
    encoders.append(lambda c: escape_utf16(c).upper().replace("\\U", "\\u"))
    text = "".join(rng.choice(encoders)(c) for c in before + secret + after)
    assert "[secret]" in Masker([secret]).mask_text(f'"{text}"')


@seeded
@given(ANY_SECRET, st.randoms(use_true_random=False), st.sampled_from("%&"))
def test_any_subset_of_characters_may_be_escaped(secret, rng, marker):
    escaper_names = (
        ["percent, all escaped"] if marker == "%" else ["decimal entities", "hex entities"]
    )
    text = "".join(
        ESCAPERS[rng.choice(escaper_names)](c) if c == marker or rng.random() < 0.5 else c
        for c in secret
    )
    assert Masker([secret]).mask_text(f"|{text}|") == "|[secret]|"


@seeded
@given(ANY_SECRET, st.binary(max_size=80), st.binary(max_size=5))
def test_base64_is_masked_at_any_offset_and_across_lines(secret, before, after):
    raw = before + secret.encode() + after
    masker = Masker([secret])
    wrapped = base64.encodebytes(raw).decode()
    texts = [encode(raw).decode() for encode in (base64.b64encode, base64.urlsafe_b64encode)]
    for text in [*texts, wrapped, wrapped.replace("\n", "\r\n")]:
        left, _, right = "".join(masker.mask_text(text).split()).partition("[secret]")
        assert len(left) * 6 <= len(before) * 8 + 6
        assert len(right.replace("[secret]", "").rstrip("=")) * 6 <= len(after) * 8 + 6


@seeded
@given(st.lists(st.text("xy", min_size=8, max_size=10), max_size=4), st.text("xy", min_size=30))
def test_exactly_the_matched_characters_are_masked(secrets, text):
    masked_indexes = {
        index + offset
        for secret in secrets
        for index in range(len(text))
        if text.startswith(secret, index)
        for offset in range(len(secret))
    }
    unmasked_text = "".join(c for index, c in enumerate(text) if index not in masked_indexes)
    assert Masker(secrets).mask_text(text).replace("[secret]", "") == unmasked_text


@pytest.mark.parametrize(
    ("secrets", "text", "expected"),
    [
        (["abcdefgh", "efghijkl"], "<abcdefghijkl>", "<[secret]>"),
        ([TOKEN, f"Bearer {TOKEN}!"], f"Bearer {TOKEN}! {TOKEN}", "[secret] [secret]"),
        ([TOKEN], f"{TOKEN}{TOKEN} fake%2Dtoken-0001", "[secret][secret] [secret]"),
        ([TOKEN + "\n"], f"<{TOKEN}>", "<[secret]>"),
        (["0a1b2c3d-4e5f"], "0A1B2C3D-4E5F", "[secret]"),
        (["p<ss%41w"], "p&lt;ss%41w", "[secret]"),
        (["first\nsecond"], "first\r\nsecond", "[secret]"),
        (["fake-tökén-€"], "fake-tökén-€".encode().decode("cp1252"), "[secret]"),
        (["fake-tökén"], "fake-t%F6k%E9n", "[secret]"),
        (["fake/tok+en="], "fake&sol;tok&plus;en&equals;", "[secret]"),
        (["broken-\ud800-half"], "broken-\ud800-half broken-\\ud800-half", "[secret] [secret]"),
        (
            [TOKEN],
            "\\" * 999 + " &#99999999; fake%2Dtoken-0001",
            "\\" * 999 + " &#99999999; [secret]",
        ),
    ],
)
def test_edge_case_echoes_are_masked(secrets, text, expected):
    assert Masker(secrets).mask_text(text) == expected


def test_deep_escapes_elsewhere_do_not_hide_an_echo():
    noise = "\\" * 64 + " %2525252525 "
    assert Masker(["fake/token"]).mask_text(noise + "fake%5C%2Ftoken") == noise + "[secret]"


def test_a_secret_in_encoded_json_is_masked():
    secret = 'fake-"tökén"-0001'
    assert "[secret]" in Masker([secret]).mask_text(ENCODERS["base64"](json.dumps({"sub": secret})))


@seeded
@given(st.text(CHARACTERS), st.binary(), st.sampled_from(SECRETS))
def test_input_without_a_match_is_returned_as_the_same_object(text, data, secret):
    masker, value = Masker([secret]), {"a": [text, 1.5, None]}
    assert (
        masker.mask_text(text) is text
        and masker.mask_bytes(data) is data
        and masker.mask_json(value) is value
    )


def test_short_secrets_are_dropped():
    masker = Masker(["123", ""])
    assert not masker and masker.mask_text("123") == "123"
    assert Masker(iter(["1234"]))


def test_a_repr_shows_no_secret():
    masker = Masker([TOKEN])
    assert TOKEN not in f"{masker!r} {masker.search!r}"


@pytest.mark.parametrize("secret", SECRETS)
def test_binary_data_keeps_its_other_bytes(secret):
    for echo in (secret, escape_json(secret), ENCODERS["base64"](secret)):
        assert (
            Masker([secret]).mask_bytes(b"\xff\0" + echo.encode() + b"\x80")
            == b"\xff\0[secret]\x80"
        )


def test_large_text_is_masked_at_any_offset():
    rng = random.Random(0)
    secrets = [f"tök-{rng.randbytes(20).hex()}" for _ in range(32)]
    masker = Masker(secrets)
    for shift, secret in enumerate(secrets):
        padding = "é" * (256 * 1024 - 2 * shift)
        echo = [str, decode_as_latin1, escape_json, ENCODERS["hex"]][shift % 4](secret)
        assert masker.mask_text(f"{padding}{echo}\udc00") == f"{padding}[secret]\udc00"


@pytest.mark.parametrize("secret", [*SECRETS, "why?not-this-one", "a&eacute;-token-1"])
def test_large_text_outside_ascii_is_masked_like_a_small_one(secret):
    masker, padding = Masker([secret]), "🙂 東京 \udc00 " * 4000
    # A character outside ASCII must not match the "?" of a secret.
    for text in secret.replace("?", "é"), *(encode(secret) for encode in ENCODERS.values()):
        masked_text = masker.mask_text(f"é {text} ü")
        assert masker.mask_text(f"{padding}é {text} ü") == padding + masked_text
        assert masker.has_match(f"{padding}é {text} ü") == ("[secret]" in masked_text)


def test_json_keys_values_and_numbers_are_masked_in_a_copy():
    value = {TOKEN: [{"a": f"Bearer {TOKEN}"}, 12345678, 87654321.0, 7, True, None, "7"]}
    before = json.dumps(value)
    assert Masker([TOKEN, "12345678", "0087654321"]).mask_json(value) == {
        "[secret]": [{"a": "Bearer [secret]"}, "[secret]", "[secret].0", 7, True, None, "7"]
    }
    assert json.dumps(value) == before
    assert Masker([TOKEN]).mask_json(TOKEN) == "[secret]"


def test_colliding_masked_keys_are_numbered():
    value = {TOKEN: 1, "[secret]": 2, TOKEN.encode().hex(): 3, "[secret] (2)": 4}
    assert Masker([TOKEN]).mask_json(value) == {
        "[secret] (3)": 1,
        "[secret]": 2,
        "[secret] (4)": 3,
        "[secret] (2)": 4,
    }


def test_deeply_nested_json_is_masked():
    value = TOKEN
    for _ in range(5000):
        value = {"a": [value]}
    value = Masker([TOKEN]).mask_json(value)
    for _ in range(5000):
        [value] = value["a"]
    assert value == "[secret]"


@seeded
@given(
    st.lists(st.sampled_from(["", "\0", "x", TOKEN, TOKEN[:7], TOKEN[7:], escape_json(SECRETS[2])]))
)
def test_json_masks_each_string_as_text_does(strings):
    masker = Masker([*SECRETS, f"x\0{TOKEN}"])
    assert masker.mask_json(strings) == [masker.mask_text(string) for string in strings]


@pytest.mark.parametrize("stray", ["\\", "%"])
@pytest.mark.parametrize("start", ["n", "fa", "41", "25", "x41", "u0041", "/"])
@pytest.mark.parametrize("rest", ["/token+<0001>", "/tökén <0001>"])
def test_a_stray_marker_does_not_hide_the_echo_after_it(stray, start, rest):
    masker = Masker([start + rest])
    for name, encode in ESCAPERS.items():
        masked = masker.mask_text(f"50{stray}{encode(start + rest)} off")
        assert masked in (f"50{stray}[secret] off", "50[secret] off"), name


COMPLETE_ESCAPES = [
    *("%41", "%25", "%2F", "%C3%A9", "%E2%82%AC", "\\u0041", "\\u20ac", "\\x41", "\\U0001f600"),
    *("\\ud83d\\ude00", '\\"', "\\n", "&amp;", "&eacute;", "&#65;", "&#x41;"),
]
SPLIT_ESCAPES = [
    (escape[:index], escape[index:])
    for escape in COMPLETE_ESCAPES
    for index in range(1, len(escape))
]
MIDDLES = st.sampled_from(["/token+<0001>", "/tökén <0001>", "1234/<6"])


@settings(seeded, max_examples=600)
@given(st.sampled_from(SPLIT_ESCAPES), MIDDLES, st.sampled_from(list(ESCAPERS.values())))
def test_echo_that_completes_a_partial_escape_is_masked(split_escape, middle, encode):
    prefix, suffix = split_escape
    masked = Masker([suffix + middle]).mask_text(f"|{prefix}{encode(suffix + middle)}|")
    left, right = masked.split("[secret]")
    assert f"|{prefix}".startswith(left) and left and right == "|"

    masked = Masker([middle + prefix]).mask_text(f"|{encode(middle + prefix)}{suffix}|")
    left, right = masked.split("[secret]")
    assert left == "|" and right and f"{encode(prefix)}{suffix}|".endswith(right)


@pytest.mark.parametrize("secret", ["1st/token-0001", "1234567/"])
def test_echo_after_a_partial_escape_is_masked_in_a_large_text(secret):
    padding = "a%20b%41 " * 5000
    text = f"{padding}%4{secret.replace('/', '%2F')}"
    assert Masker([secret]).mask_text(text) == f"{padding}[secret]"


def test_partial_secret_is_not_masked():
    text = "%41 %2Fst%2Ftoken-0001 Bst%2Ftoken-0001"
    assert Masker(["1st/token-0001"]).mask_text(text) is text


def test_trailing_backslash_does_not_corrupt_nested_json():
    text = json.dumps({"v": json.dumps({"v": "fake-token\\"})})
    assert json.loads(json.loads(Masker(["fake-token\\"]).mask_text(text))["v"]) == {
        "v": "[secret]"
    }


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-be"])
def test_utf_16_is_masked_in_binary_data(charset):
    masked = Masker([TOKEN]).mask_bytes(f"key={TOKEN};".encode(charset))
    assert masked.replace(b"\0", b"").endswith(b"key=[secret];")


def test_match_offsets_are_correct_across_escape_batches():
    # Escapes are decoded in batches of 100,000, and the first echo spans that boundary.
    noise, echo = "%20" * 99_995, ESCAPERS["percent, all escaped"](TOKEN)
    assert Masker([TOKEN]).mask_text((noise + echo) * 3) == f"{noise}[secret]" * 3
