"""Renders a form's help text, which is Markdown. The console sanitises the resulting HTML."""

import html
import re
from functools import cache, lru_cache

lazy from markdown_it import MarkdownIt

from sidelane_forms.expressions.placeholders import Reader, find_references, render_template
from sidelane_forms.js_values import to_text

# Replaces a placeholder during parsing. Markdown and URL encoding leave it unchanged.
_MARKER = "sidelane0placeholder0"
_NUMBERED_MARKER = re.compile(rf"{_MARKER}(\d+)x")


def render_help(text: str, read: Reader) -> str:
    """Return `text` as HTML. A placeholder's value is inserted as text, and never parsed."""
    references = find_references(text)
    values = {
        str(index): html.escape(to_text(read(reference)))
        for index, reference in enumerate(references)
    }
    indexes = iter(values)
    template = render_markdown(render_template(text, lambda _: f"{_MARKER}{next(indexes)}x"))
    return _NUMBERED_MARKER.sub(lambda match: values.get(match[1], match[0]), template)


@lru_cache(maxsize=4096)
def render_markdown(text: str) -> str:
    rendered: str = _create_parser().render(text)
    return rendered


@cache
def _create_parser() -> MarkdownIt:
    # Raw HTML is escaped, so that the sanitiser does not drop text such as `<hostname>`.
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"])
