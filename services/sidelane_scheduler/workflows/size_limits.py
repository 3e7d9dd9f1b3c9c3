"""Size limits. A run's results are in memory, and a template can repeat one many times."""

from collections import Counter
from typing import Any

from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_validation.composite.composition import iter_placeholder_names
from sidelane_validation.templates import ABSENT, TemplateValues

MAX_RESULT_BYTES = 64 * 1024**2


def get_json_size(value: Any) -> int:
    return 0 if value is ABSENT else len(to_json(value))


def check_size(template: Any, values: TemplateValues, description: str) -> None:
    """Raise `too_large` if rendering `template` with `values` would exceed the size limit."""
    size = 0
    for source, source_values in values.items():
        for name, count in Counter(iter_placeholder_names(template, source)).items():
            size += count * get_json_size(source_values.get(name))
            if size > MAX_RESULT_BYTES:
                raise ServiceError(
                    "too_large", f"{description} would exceed {MAX_RESULT_BYTES} bytes."
                )
