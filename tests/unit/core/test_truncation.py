"""Truncation of JSON results."""

import json
import random

import pytest

from sidelane_core.truncation import truncate_json

ROWS = [{"id": index, "title": "é" * 40} for index in range(60)]


def generate_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 4 else 3) if depth else rng.choice([3, 4])
    if kind < 3:
        return [10 ** rng.randrange(40), None, rng.choice('a"\n\x01é') * rng.randrange(900)][kind]
    children = [generate_value(rng, depth + 1) for _ in range(rng.randrange(7))]
    if kind == 3:
        return children
    return {rng.choice('k"') * rng.randrange(90): child for child in children}


def is_prefix(part, original):
    if isinstance(original, dict):
        return all(is_prefix(value, original[key]) for key, value in part.items())
    if isinstance(original, list):
        return part == original[: len(part)] or (len(part) == 1 and is_prefix(part[0], original[0]))
    return original.startswith(part) if isinstance(original, str) else part == original


def test_array_is_cut_at_whole_items():
    output = json.loads(truncate_json(json.dumps(ROWS), 1000))
    assert output["result"] == ROWS[:11]
    assert output["truncated"].startswith("Omitted 49 of 60 items.")


def test_small_members_of_an_envelope_are_kept():
    output = json.loads(truncate_json(json.dumps({"data": {"rows": ROWS}, "next": "c2"}), 1000))
    assert output["result"] == {"data": {"rows": ROWS[:11]}, "next": "c2"}
    assert "49 of 60 items in .data.rows" in output["truncated"]


def test_whitespace_is_removed_before_any_item():
    assert json.loads(truncate_json(json.dumps(ROWS[:12], indent=20), 800)) == ROWS[:12]


@pytest.mark.parametrize("text", ["plain", '"text"', "[1,", "[NaN]"])
def test_other_text_is_not_handled(text):
    assert truncate_json(text, 500) is None


def test_output_is_valid_json_within_the_limit():
    rng = random.Random(21)
    for _ in range(400):
        value, max_chars = generate_value(rng), rng.randrange(500, 3000)
        text = truncate_json(json.dumps(value), max_chars)
        output = json.loads(text)
        assert len(text) <= max_chars
        assert output == value or (
            " of " in output["truncated"] and is_prefix(output["result"], value)
        )
