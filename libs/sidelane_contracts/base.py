"""Base classes of bus messages, subjects and broadcast topics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from sidelane_core.sensitive_values import REVEAL


def create_model[M: BaseModel](model: type[M], fields: dict[str, Any]) -> M:
    """Return `model(**fields)` in two thirds of the time, for the models of every tool call."""
    instance: M = model.__pydantic_validator__.validate_python(fields)
    return instance


class Message(BaseModel):
    """Unknown fields are ignored, so replicas of two releases interoperate during an upgrade."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    def to_wire(self) -> bytes:
        """Serialize with values in plaintext. Use only for core NATS, which stores nothing."""
        return self.__pydantic_serializer__.to_json(self, context=REVEAL)

    @classmethod
    def from_wire(cls, data: bytes) -> Self:
        message: Self = cls.__pydantic_validator__.validate_json(data)
        return message


class QueryFilter(Message):
    """Also a route's query model. Built eagerly: FastAPI suppresses a warning about such models
    only while it adds the route."""

    model_config = ConfigDict(defer_build=False)


class Empty(Message):
    pass


class RawJson(Message):
    """A JSON document that only its producer and consumer parse. It is forwarded as bytes."""

    data: bytes

    def to_wire(self) -> bytes:
        return self.data

    @classmethod
    def from_wire(cls, data: bytes) -> Self:
        return cls(data=data)


@dataclass(frozen=True)
class Subject[Request: Message, Reply: Message]:
    """An RPC subject. One replica of `service` handles a request, with a reply or a stream."""

    service: str
    operation: str
    request: type[Request]
    reply: type[Reply]
    # If true, a database timeout in the handler is `outcome_unknown`, not `unavailable`.
    has_side_effects: bool = False
    # If true, neither side modifies a message, so within one process it is not copied.
    shares_messages: bool = False

    @cached_property
    def name(self) -> str:
        return f"sidelane.rpc.{self.service}.{self.operation}"

    @cached_property
    def span_name(self) -> str:
        return f"{self.service} {self.operation}"


@dataclass(frozen=True)
class Topic[Request: Message]:
    """A broadcast topic. Every subscribed replica receives a message at most once."""

    topic: str
    message: type[Request]

    @property
    def name(self) -> str:
        return f"sidelane.notice.{self.topic}"


def build_ping_subject(service: str) -> Subject[Empty, Empty]:
    return Subject(service, "ping", Empty, Empty)
