"""Each operation is written once, as a generator that yields requests and receives responses.

A driver performs the I/O. The decorators turn such a generator into a method that is synchronous or
asynchronous according to the instance's driver.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from functools import wraps
from typing import Any, Concatenate, overload

from sidelane.requests import ApiRequest
lazy from sidelane.drivers import AsyncDriver, SyncDriver

type Operation[T] = Generator[ApiRequest, Any, T]
# Yields requests and, after each response, that page's items.
type PagedOperation[T] = Generator[ApiRequest | list[T], Any]


class ResourceBase[Driver: (SyncDriver, AsyncDriver)]:
    def __init__(self, driver: Driver) -> None:
        self._driver: Driver = driver


def _bind_to_driver(
    function: Callable[..., Any], owner: ResourceBase[Any] | None, driver_method: str
) -> Any:
    if owner is None:
        return function
    method = function.__get__(owner)

    @wraps(method)
    def call_driver(*args: Any, **kwargs: Any) -> Any:
        return getattr(owner._driver, driver_method)(method(*args, **kwargs))

    return call_driver


class operation[**P, T]:
    def __init__(self, function: Callable[Concatenate[Any, P], Operation[T]]) -> None:
        self._function = function

    @overload
    def __get__(self, owner: ResourceBase[SyncDriver], _: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, owner: ResourceBase[AsyncDriver], _: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: ResourceBase[Any] | None, _: type) -> Any:
        return _bind_to_driver(self._function, owner, "run")


class paged_operation[**P, T]:
    def __init__(self, function: Callable[Concatenate[Any, P], PagedOperation[T]]) -> None:
        self._function = function

    @overload
    def __get__(self, owner: ResourceBase[SyncDriver], _: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(
        self, owner: ResourceBase[AsyncDriver], _: type
    ) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, owner: ResourceBase[Any] | None, _: type) -> Any:
        return _bind_to_driver(self._function, owner, "iterate")


def iter_pages[T](
    item_type: Callable[[Any], T], path: str, query: dict[str, Any], limit: int | None
) -> PagedOperation[T]:
    """Yield up to `limit` items from `path`, requesting each page after the last is consumed."""
    remaining_count, cursor = float("inf") if limit is None else limit, None
    while remaining_count > 0:
        page_size = int(min(remaining_count, 1000))
        page = yield ApiRequest("GET", path, query=query | {"limit": page_size, "cursor": cursor})
        yield [item_type(item) for item in page["data"]]
        remaining_count, cursor = remaining_count - len(page["data"]), page.get("next_cursor")
        if not cursor:
            return
