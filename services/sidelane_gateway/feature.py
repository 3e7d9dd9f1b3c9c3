"""What a feature package contributes to the gateway."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter

from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import RawRoute

Lifespan = Callable[[Gateway], AbstractAsyncContextManager[None]]


@dataclass(frozen=True, kw_only=True)
class Feature:
    routers: Sequence[APIRouter] = ()
    # Each collection gets the generic CRUD routes.
    collections: Sequence[Collection[Any]] = ()
    # Matched before the FastAPI routes.
    raw_routes: Sequence[RawRoute] = ()
    # Entered in order before the server accepts connections, and exited after it stops.
    lifespans: Sequence[Lifespan] = ()
