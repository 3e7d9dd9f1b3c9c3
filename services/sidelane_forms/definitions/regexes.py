"""Compiles the `regex` rules of loaded forms in the JavaScript engine that applies them."""

from sidelane_forms.definitions.loader import Diagnostic, FormDefinitions
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.sandbox import Sandbox


async def find_regex_errors(definitions: FormDefinitions) -> list[Diagnostic]:
    errors = []
    sandbox = Sandbox()
    try:
        async with sandbox.open_session("check") as session:
            for pattern, problem in definitions.regexes:
                try:
                    if await session.submit_job("test", pattern, "") is None:
                        errors.append(problem)
                except EvaluationError as error:
                    errors.append(problem._replace(message=f"{problem.message}: {error.message}"))
    finally:
        await sandbox.close()
    return errors
