"""Sends a prompt to a model, or to the first of its fallbacks that is available."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from sidelane_core.errors import ServiceError
from sidelane_turns.conversation import ModelEvent, Prompt, is_model_output
from sidelane_turns.loop import ModelCallable
from sidelane_turns.providers.client import ModelUnreachableError


class FallbackChain:
    def __init__(self, models: Sequence[ModelCallable]) -> None:
        self._models = list(models)

    async def __call__(self, prompt: Prompt) -> AsyncGenerator[ModelEvent]:
        errors: list[ServiceError] = []
        for index, model in enumerate(self._models):
            has_output = False
            try:
                async with aclosing(model(prompt)) as events:
                    async for event in events:
                        has_output = has_output or is_model_output(event)
                        yield event
            except ServiceError as error:
                is_unavailable = error.is_retryable or isinstance(error, ModelUnreachableError)
                # A fallback is skipped for any error, such as a setting that its API lacks.
                if has_output or not (is_unavailable or errors):
                    raise
                errors.append(error)
            else:
                # Later rounds start with this model, which can read its own reasoning.
                self._models.insert(0, self._models.pop(index))
                return
        raise errors[0]
