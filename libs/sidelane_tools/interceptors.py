"""The extension point between `prepare_call` and a tool's executor."""

from collections.abc import Callable
from typing import Protocol

from sidelane_runtime.lifecycle import Runtime
from sidelane_tools.approvals.confirmation import ConfirmationInterceptor
from sidelane_tools.catalog import Catalog
from sidelane_tools.policies.interceptor import PolicyInterceptor
from sidelane_tools.prepared_call import AfterCallHook, PreparedCall


class Interceptor(Protocol):
    async def check_call(self, call: PreparedCall) -> AfterCallHook | None:
        """Raise `ServiceError` to reject `call` before it is executed. Must not modify `call`.

        It runs again if the tool is edited before the executor starts.
        """


# Every service that calls tools creates these, and runs them in this order.
INTERCEPTOR_FACTORIES: list[Callable[[Runtime, Catalog], Interceptor]] = [
    PolicyInterceptor,
    ConfirmationInterceptor,
]
