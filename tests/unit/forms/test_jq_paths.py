"""Compares the Python evaluation of a filter's leading paths with jq's."""

import jq
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_forms.expressions.jq_paths import apply_leading_paths

DATA = {"a": {"a": {"b": [1, 2]}, "b": "text", "x|y": 1}, "b": None, "x|y": {"a": {"a": 0}}}
PATHS = [".a", ".b", ".a.a", '."x|y"', '."x\\u007cy".a', '."\\("a")"', ".a?", ".[]", ".1", "."]
NON_PATH_FILTERS = ["keys", ".a as $v", "$v", ".a = 1", "", "# note", "def f: .a; f"]
filter_stages = st.tuples(
    st.sampled_from(PATHS * 3 + NON_PATH_FILTERS),
    st.sampled_from(["|", " | ", "|", "|=", ",", "//", ""]),
)


def run_jq(value, text):
    try:
        # Enclosed as in the sandbox, where an empty filter is an error.
        return jq.compile(f". | {text}").input_value(value).all()
    except ValueError:
        return "error"


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.lists(filter_stages, max_size=3), st.sampled_from(PATHS + NON_PATH_FILTERS))
def test_results_match_jq(first, last):
    if text := "".join(map("".join, first)) + last:
        assert run_jq(*apply_leading_paths(DATA, text)) == run_jq(DATA, text)


def test_leading_paths_are_removed_from_the_filter():
    assert apply_leading_paths(DATA, '.a|."a" | keys') == ({"b": [1, 2]}, " keys")
    assert apply_leading_paths(DATA, ".a.b") == ("text", ".")
