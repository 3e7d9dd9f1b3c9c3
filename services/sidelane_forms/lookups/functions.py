"""The operator's `fnc.*` helpers: the functions in `functions.py` in the forms directory."""

import asyncio
import inspect
import json
import runpy
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from traceback import walk_tb

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonObject, JsonValue, parse_json


async def call_function(file: Path, name: str, arguments: list[JsonValue]) -> JsonValue:
    try:
        function = (await asyncio.to_thread(_get_functions, file)).get(name)
        if function is None:
            raise EvaluationError(f"{file.name} in the forms directory has no function {name}")
        # Arguments may be shared with other fields and with cached files.
        result = await asyncio.to_thread(function, *deepcopy(arguments))
        return parse_json(json.dumps(await result if inspect.isawaitable(result) else result))
    except EvaluationError:
        raise
    except (Exception, SystemExit) as error:
        # The exception's message may contain a secret.
        line_numbers = [
            line_number
            for frame, line_number in walk_tb(error.__traceback__)
            if frame.f_code.co_filename == str(file)
        ]
        location = f" on line {line_numbers[-1]} of {file.name}" if line_numbers else ""
        raise EvaluationError(f"fnc.{name} raised {type(error).__name__}{location}") from None


def _get_functions(file: Path) -> JsonObject:
    return _load_functions(file, file.stat().st_ctime_ns) if file.exists() else {}


@lru_cache(maxsize=1)
def _load_functions(file: Path, _version: int) -> JsonObject:
    names = runpy.run_path(str(file), run_name="sidelane_forms_functions")
    return {
        name: value
        for name, value in names.items()
        if not name.startswith("_") and getattr(value, "__module__", "") == names["__name__"]
    }
