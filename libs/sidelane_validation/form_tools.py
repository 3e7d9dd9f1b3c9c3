"""The catalogue's record of the form tools. The forms service writes it at startup."""

from typing import Any

from sidelane_validation.declaration import Declaration


class FormToolList(Declaration):
    collection = "form_tools"
    id_prefix = "ftl"
    has_version_history = False

    name: str = "forms"
    # MCP definitions by name.
    tools: dict[str, dict[str, Any]] = {}
    # The tools that forward a request's variables to the tool that a form calls.
    take_variables: list[str] = []
