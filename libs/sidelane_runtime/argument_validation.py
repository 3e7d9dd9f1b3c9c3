"""Validation of arguments against a user's schema, in bounded time and memory.

It runs inline if its estimated cost is low, and otherwise in a worker process with resource limits.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors, make_validation_error
from sidelane_runtime.limited_pool import LimitedPool, limit_resources
from sidelane_validation.parameters import Parameters, encode_arguments

# In units of `Parameters.cost_per_byte`. Collecting errors costs far more than the verdict.
_MAX_INLINE_VALIDATION_COST = 500_000
_MAX_INLINE_ERRORS_COST = 20_000

_MIB = 2**20
_WORKER_COUNT = 4
# CPU time, so that a busy host does not reject valid arguments.
_COMPILE_CPU_SECONDS = 2.0
_VALIDATE_CPU_SECONDS = 0.3
_VALIDATE_CPU_SECONDS_PER_MIB = 0.15
_MEMORY_LIMIT_BYTES = 128 * _MIB


class ValidationLimitError(ServiceError):
    """Validation exceeded its time or memory limit, so the arguments may or may not be valid."""


class _SchemaError(Exception):
    """Carries the message of a `ServiceError`, which cannot be unpickled, out of a worker."""


async def validate_arguments(
    org: str,
    parameters: Parameters,
    tool: str,
    arguments: Mapping[str, Any],
    arguments_field: str = "arguments",
) -> None:
    """Raises `invalid_arguments`, also if validation exceeds its time or memory limit.

    `arguments_field` is the request field that contains `arguments`. Errors are reported under it.
    """
    encoded = encode_arguments(arguments, arguments_field)
    cost = parameters.cost_per_byte * len(encoded)
    if cost <= _MAX_INLINE_VALIDATION_COST and parameters.is_valid(arguments):
        return
    if cost <= _MAX_INLINE_ERRORS_COST:
        problems = parameters.find_errors(tool, arguments, len(encoded), arguments_field)
    elif (
        result := await _pool.run_validation(org, parameters, tool, encoded, arguments_field)
    ) is not None:
        problems = result
    else:
        field = parameters.find_costliest_field(arguments, arguments_field)
        message = (
            f"For {tool}, validating {field} against the schema exceeded the time or memory limit."
            " Send a smaller value, or simplify the schema."
        )
        raise ValidationLimitError("invalid_arguments", message, field)
    if problems:
        raise combine_errors("invalid_arguments", problems)


async def validate_schema(org: str, parameters: Parameters) -> None:
    """Completes `Parameters.check_schema` for a schema that is slow to compile."""
    if (
        parameters.is_slow_to_compile
        and await _pool.run_validation(org, parameters, "", None) is None
    ):
        field = parameters.field
        raise make_validation_error(field, f"Compiling {field} exceeded the time or memory limit.")


class ValidationPool(LimitedPool):
    def __init__(self) -> None:
        super().__init__(_WORKER_COUNT, "validate the arguments")

    async def run_validation(
        self,
        org: str,
        parameters: Parameters,
        tool: str,
        encoded_arguments: bytes | None,
        arguments_field: str = "arguments",
    ) -> list[ErrorDetail] | None:
        """Return the problems, or None at a limit. Without `encoded_arguments`, only compile."""
        job = parameters.encoded, parameters.field, tool, encoded_arguments, arguments_field
        try:
            return await self.run_job(org, _validate_in_worker, *job)
        except _SchemaError as error:
            raise make_validation_error(parameters.field, str(error)) from None


_pool = ValidationPool()


def _validate_in_worker(
    schema: bytes, field: str, tool: str, encoded_arguments: bytes | None, arguments_field: str
) -> list[ErrorDetail]:
    try:
        with limit_resources(_COMPILE_CPU_SECONDS, _MEMORY_LIMIT_BYTES):
            parameters = _compile_schema(schema, field)
        if not encoded_arguments:
            return []
        return _find_problems(parameters, tool, encoded_arguments, arguments_field)
    except ServiceError as error:
        raise _SchemaError(error.message) from None


def _find_problems(
    parameters: Parameters, tool: str, encoded_arguments: bytes, arguments_field: str
) -> list[ErrorDetail]:
    arguments, size = json.loads(encoded_arguments), len(encoded_arguments)
    cpu_seconds = _VALIDATE_CPU_SECONDS + _VALIDATE_CPU_SECONDS_PER_MIB * size / _MIB
    with limit_resources(cpu_seconds, _MEMORY_LIMIT_BYTES + 8 * size):
        if parameters.is_valid(arguments):
            return []
        return parameters.find_errors(tool, arguments, size, arguments_field)


@lru_cache(maxsize=256)
def _compile_schema(schema: bytes, field: str) -> Parameters:
    parameters = Parameters(json.loads(schema), field)
    parameters.compile()
    return parameters
