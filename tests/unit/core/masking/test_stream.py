import base64
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_core.masking import Masker, StreamMasker
from tests.unit.core.masking.encoders import ENCODERS

TOKEN = "fake-token-0001"
SECRETS = [TOKEN, "pass phrase <ö> 1", "BEGIN\nkey & key\nEND\n"]
ECHOES = [encode(secret) for secret in SECRETS for encode in ENCODERS.values()]
PIECES = st.sampled_from(ECHOES) | st.sampled_from([" ", "\n", "ok", "pass ", "BEGIN\n", "\\", "%"])


def mask_chunks(chunks):
    masker = StreamMasker(SECRETS)
    return "".join(map(masker.feed, chunks)) + masker.flush()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(PIECES, max_size=8).map("".join), st.lists(st.integers(0, 300)))
def test_output_is_independent_of_chunk_boundaries(text, offsets):
    chunks = [text[start:end] for start, end in pairwise([0, *sorted(offsets), None])]
    assert mask_chunks(chunks) == Masker(SECRETS).mask_text(text)


def test_every_echo_is_masked_one_character_at_a_time():
    assert {mask_chunks(f"a ({echo}) b\n") for echo in ECHOES} == {"a ([secret]) b\n"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_base64_is_masked_across_its_lines(ending):
    for offset in range(38, 60):
        text = base64.encodebytes(b"x" * offset + TOKEN.encode()).decode().replace("\n", ending)
        assert mask_chunks(text) == Masker(SECRETS).mask_text(text) != text


def test_echo_after_a_partial_escape_is_buffered_across_spaces():
    masker = StreamMasker(["1st pass/phrase"])
    assert "".join(map(masker.feed, "a %41st pass%2Fphrase b ")) == "a [secret] b "


def test_output_is_buffered_only_while_it_may_be_a_secret():
    masker = StreamMasker(SECRETS)
    output = [masker.feed(chunk) for chunk in ["TASK [ok]\n", "a pass ", "word\n", "fake-"]]
    assert [*output, masker.flush()] == ["TASK [ok]\n", "a ", "pass word\n", "", "fake-"]
    assert StreamMasker([]).feed("unfinished") == "unfinished"


def test_oversized_word_is_emitted_and_masked():
    masker, text = StreamMasker([TOKEN]), f"{TOKEN}," * 5000
    output = "".join(
        masker.feed(text[offset : offset + 999]) for offset in range(0, len(text), 999)
    )
    assert TOKEN not in repr(masker)
    remainder = masker.flush()
    assert output + remainder == "[secret]," * 5000 and len(remainder) < 10_000
