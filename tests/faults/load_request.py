"""One request of the load. Its unique number is in its argument, secret and trace id."""

import time
from dataclasses import dataclass, field

from tests.harness.api import SECRET, build_object_schema

NUMBER_SCHEMA = build_object_schema("n", n={"type": "integer"})
TOKEN_HEADERS = {"X-Token": "{@token}"}
VARIABLE_FIELDS = {"call_variables": build_object_schema("token", token=SECRET)}


def build_token(n):
    return f"token-of-{n:08}"


def build_call_body(n, **arguments):
    return {"arguments": {"n": n, **arguments}, "tool_variables": {"token": build_token(n)}}


@dataclass
class LoadRequest:
    kind: str
    n: int
    org: int
    gateway: str
    status: int = 0  # 0 until a response arrives.
    body: dict | None = None
    started: float = field(default_factory=time.time)
    ended: float = 0

    def __post_init__(self):
        self.trace = f"{self.n:032x}"

    @property
    def accepted(self):
        return 200 <= self.status < 300 and not self.body.get("is_error")

    @property
    def is_inconclusive(self):
        """True after a 5xx or no response: the request may or may not have had an effect."""
        return not 0 < self.status < 500

    @property
    def error_code(self):
        return (self.body or {}).get("code")
