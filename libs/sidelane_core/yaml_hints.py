"""Names the causes of YAML syntax errors that the parser's messages do not."""

import json
import re

# Without quotes, YAML reads `{status}` as a mapping and cannot read `{@account}` at all.
UNQUOTED_PLACEHOLDER = re.compile(r"(?:^|[:-]\s|[\[,])\s*+\{([@$]?[\w.-]++)\}")
QUOTE_PLACEHOLDER_HINT = 'Put quotes around a value that starts with a placeholder, as in "{name}"'

_HINTS = {
    UNQUOTED_PLACEHOLDER: QUOTE_PLACEHOLDER_HINT,
    re.compile(r"^ *\t"): "Indent with spaces, not tabs",
    re.compile("\xa0"): "Replace the no-break space in this line with a plain one",
    re.compile("^```"): "Remove the Markdown fence",
    re.compile(r"^\s*//"): "JSON has no comments, and those of YAML start with #",
}


def add_syntax_hint(message: str, data: bytes, line: int) -> str:
    """Add a hint to `message` from `line` or the two before it, since the parser may fail late."""
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    for line_number in range(min(line, len(lines)), max(line - 3, 0), -1):
        for pattern, hint in _HINTS.items():
            if pattern.search(lines[line_number - 1]):
                return f"{message}. Line {line_number}: {hint}"
    return message
