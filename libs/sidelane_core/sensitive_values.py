"""The two container types for sensitive values.

Their `repr`, `str` and serialisation expose names only. A value is exposed by `reveal()`, or when
the bus serialises a message with the `REVEAL` context. Search for those two names to find every
use of a plaintext value.
"""

import hashlib
import math
from collections.abc import Collection, KeysView, Mapping
from typing import Any, Self

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema, to_json

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits

Scalar = str | int | float | bool

_TEXT_OR_INTEGER = (str, int)

REVEAL = sentinel("REVEAL")
SECRET_IS_SET = {"has_value": True}
KEEP_SECRET = {"$keep": True}


class Variables:
    """The per-request values of one call or turn."""

    __slots__ = ("_values", "secret_names")

    def __init__(
        self, values: Mapping[str, Scalar] | None = None, secret_names: frozenset[str] = frozenset()
    ) -> None:
        self._values = values or {}
        # The names whose values were supplied as secrets, regardless of the tools' declarations.
        self.secret_names = secret_names

    @classmethod
    def decode(cls, encoded: Mapping[str, Any]) -> Self:
        """Decode the output of `reveal_encoded`."""
        if dict not in map(type, encoded.values()):
            return cls(encoded)
        secrets = {name: v["secret"] for name, v in encoded.items() if isinstance(v, dict)}
        return cls({**encoded, **secrets}, frozenset(secrets))

    @classmethod
    def from_request(cls, raw: object, limits: Limits, field: str = "tool_variables") -> Self:
        """Validate the request's `raw` values against `limits`, before any tool is resolved."""
        if raw is None:
            return cls()
        if not isinstance(raw, dict) or not all(map(is_scalar, raw.values())):
            raise _make_variable_error(
                field, "must be a flat object of strings, numbers and booleans"
            )
        if len(raw) > limits.max_variables:
            raise _make_variable_error(field, f"contains more than {limits.max_variables} names")
        byte_count = 0
        for name, value in raw.items():
            if len(text := str(value)) > limits.max_variable_chars:
                raise _make_variable_error(
                    field, f"contains a string over {limits.max_variable_chars} characters"
                )
            byte_count += len((name + text).encode())
        if byte_count > limits.max_variables_bytes:
            raise _make_variable_error(
                field, f"contains more than {limits.max_variables_bytes} bytes"
            )
        return cls(raw)

    @property
    def names(self) -> KeysView[str]:
        return self._values.keys()

    def select_names(self, names: Collection[str]) -> Variables:
        values = {name: value for name, value in self._values.items() if name in names}
        return Variables(values, self.secret_names and self.secret_names.intersection(values))

    def mark_secret(self, names: Collection[str]) -> Variables:
        return Variables(self._values, self.secret_names.union(self.names & names))

    def reveal_encoded(self) -> Mapping[str, Any]:
        """Encode for the bus and the vault: each of `secret_names` maps to `{"secret": value}`."""
        if not self.secret_names:
            return self._values
        return {**self._values, **{n: {"secret": self._values[n]} for n in self.secret_names}}

    def reveal(self) -> Mapping[str, Scalar]:
        return self._values

    def compute_fingerprint(self, salt: str) -> str:
        """Hash the values with `salt`. Do not store the hash: short values can be brute-forced."""
        return hashlib.sha256(to_json([salt, sorted(self._values.items())])).hexdigest()

    def __or__(self, other: Variables) -> Variables:
        return Variables({**self._values, **other._values}, self.secret_names | other.secret_names)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Variables({', '.join(self._values)})"

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        from_mapping = core_schema.no_info_after_validator_function(
            cls.decode, core_schema.dict_schema()
        )
        return core_schema.json_or_python_schema(
            json_schema=from_mapping,
            python_schema=core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda self, info: (
                    self.reveal_encoded() if info.context is REVEAL else list(self._values)
                ),
                info_arg=True,
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: object, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}


class Secret:
    """A write-only string. An instance without a value refers to the stored secret."""

    __slots__ = ("_value",)

    def __init__(self, value: str | None = None) -> None:
        self._value = value

    @property
    def is_unchanged(self) -> bool:
        return self._value is None

    def reveal(self) -> str:
        if self._value is None:
            raise LookupError("this secret is in the vault")
        return self._value

    def __repr__(self) -> str:
        return "Secret()"

    @classmethod
    def from_input(cls, raw: object) -> Self:
        if isinstance(raw, cls):
            return raw
        # A client may send back the placeholder from a GET, which is equivalent to `$keep`.
        if raw in (KEEP_SECRET, SECRET_IS_SET):
            return cls()
        return cls(cls._parse_text(raw))

    @staticmethod
    def _parse_text(raw: object) -> str:
        if not isinstance(raw, str):
            raise ValueError('must be a string, or {"$keep": true} to keep the stored one')
        return raw

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.from_input,
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda self, info: self._value if info.context is REVEAL else SECRET_IS_SET,
                info_arg=True,
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: object, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {
            "description": 'Write-only: it reads back as `{"has_value": true}`.',
            "anyOf": [{"type": "string"}, {"const": KEEP_SECRET}, {"const": SECRET_IS_SET}],
        }


def is_scalar(value: object) -> bool:
    return isinstance(value, _TEXT_OR_INTEGER) or (
        isinstance(value, float) and math.isfinite(value)
    )


def _make_variable_error(field: str, reason: str) -> ServiceError:
    return ServiceError("invalid_variable", f"{field} {reason}.", field)
