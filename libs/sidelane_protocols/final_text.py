"""The final text of a turn: what the model wrote after its last tool call."""


class FinalTextCollector:
    """Receives the text and the tool calls of a turn in order."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def add_text(self, text: str) -> None:
        self._parts.append(text)

    def add_tool_call(self) -> None:
        self._parts.clear()

    def get_text(self, *heading_lines: str) -> str:
        return "\n".join([*heading_lines, *self._parts])
