"""The dependencies that the handlers share."""

from dataclasses import dataclass

from sidelane_egress import EgressClient
from sidelane_runtime.lifecycle import Runtime


@dataclass(frozen=True)
class DispatchContext:
    runtime: Runtime
    egress: EgressClient
