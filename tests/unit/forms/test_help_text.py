import html

from hypothesis import given

from sidelane_forms.engine.help_text import render_help, render_markdown
from tests.harness.forms import build_special_text_strategy


def test_markdown_is_rendered_and_raw_html_is_escaped():
    expected = "<p><strong>a</strong><br />\n&lt;host&gt;</p>\n"
    assert render_markdown("**a**\n<host>") == expected


@given(build_special_text_strategy())
def test_placeholder_value_is_inserted_as_text(value):
    value += "<i>sidelane0placeholder01x"
    text = html.escape(value)
    expected = f"<p><em>{text}</em> <code>{text}</code></p>\n"
    assert render_help("*$(a)* `$(a_b_c)`", lambda _: value) == expected
