"""The base class of the helpers, with the state that one evaluation shares."""

from collections.abc import Awaitable, Callable

from sidelane_forms.expressions.secret_flow import SecretFlowGuard
from sidelane_forms.js_values import JsonValue, is_truthy, to_text
lazy from sidelane_forms.expressions.evaluator import Evaluator


def to_text_or_empty(value: JsonValue) -> str:
    return to_text(value) if is_truthy(value) else ""


class BaseHelpers:
    """A subclass's public methods take the arguments of the form's helper call, in order."""

    def __init__(self, evaluator: Evaluator, guard: SecretFlowGuard) -> None:
        self.evaluator = evaluator
        self.lookups = evaluator.lookups
        self.guard = guard

    async def run_lookup(
        self, lookup: Callable[..., Awaitable[JsonValue]], *arguments: JsonValue
    ) -> JsonValue:
        return await self.evaluator.start_lookup([lookup.__name__, *arguments], lookup, *arguments)

    async def apply_jq_filter(self, value: JsonValue, jq: JsonValue) -> JsonValue:
        return await self.evaluator.run_jq(value, to_text(jq)) if jq else value
