import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_turns.conversation import Media, Text
from sidelane_turns.tool_normalization import build_result_parts, normalize_name, normalize_schema


@settings(derandomize=True, max_examples=200)
@given(st.sets(st.text(min_size=1, max_size=90) | st.text("ab._", min_size=1, max_size=70)))
def test_normalized_names_are_valid_and_distinct(names):
    normalized_names = {normalize_name(name) for name in names}
    assert len(normalized_names) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in normalized_names)
    assert all(normalize_name(name) == name for name in normalized_names)


def test_items_is_added_to_array_schemas_without_mutating_input():
    array = {"type": "array"}
    schema = {
        "properties": {"items": {"anyOf": [array, True]}, "b": {"default": array}},
        "$defs": {"c": {"type": ["string", "array"]}, "d": {"type": "array", "items": array}},
    }
    before = copy.deepcopy(schema)
    expected_array = array | {"items": {}}

    assert normalize_schema(schema) == {
        "type": "object",
        "properties": {"items": {"anyOf": [expected_array, True]}, "b": {"default": array}},
        "$defs": {
            "c": {"type": ["string", "array"], "items": {}},
            "d": {"type": "array", "items": expected_array},
        },
    }
    assert schema == before


def test_result_retains_text_and_images_and_names_omitted_content():
    content = [
        {"type": "text", "text": "One"},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a://b", "text": "Two"}},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
    ]
    text, image = build_result_parts(content, None, 1000)
    assert text.text.startswith("One\nTwo\n[Left out: audio/wav")
    assert image == Media("image", "data:image/png;base64,AAAA")


def test_structured_content_replaces_missing_text():
    assert build_result_parts([], b'{"a":1}', 1000) == [Text('{"a":1}')]


def build_text_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize("text", ["Found 2 orders.", '{"count": 2}', "1"])
def test_structured_content_is_appended_to_text_that_lacks_it(text):
    structured = '{"orders":[1,2]}'
    parts = build_result_parts(build_text_blocks(text), structured.encode(), 1000)
    assert parts == [Text(f"{text}\n{structured}")]


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{"a":1}'], b'{"a":1}'),
        (["Found it.", '{\n  "b": 2,\n  "a": "\\u00e9"\n}'], '{"a":"é","b":2}'.encode()),
        (["Sunny"], b'{"result":"Sunny"}'),
        (["7"], b'{"result":"7"}'),
        (["7"], b'{"result":7}'),
        (['{"a": 1}', '{"a": 2}'], b'{"result":[{"a":1},{"a":2}]}'),
    ],
)
def test_structured_content_already_in_text_is_not_repeated(texts, structured):
    assert build_result_parts(build_text_blocks(*texts), structured, 1000) == [
        Text("\n".join(texts))
    ]


def test_appended_structured_content_counts_towards_the_limit():
    [part] = build_result_parts(build_text_blocks("Found."), b'{"a":"%b"}' % (b"x" * 500), 14)
    assert part.text == 'Found.\n{"a":"x\n[Cut: these are the first 14 of 515 characters.]'
