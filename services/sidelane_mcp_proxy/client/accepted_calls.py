"""Error mapping for a call that the server has accepted, and may have run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pymongo.errors import PyMongoError

from sidelane_core.errors import ServiceError
from sidelane_egress import EgressError
from sidelane_mcp_proxy.client.messages import UpstreamError

# `mcp_error` is the tool's own failure. The others already mean that the call may have run.
_PRESERVED_CODES = ("mcp_error", "outcome_unknown", "timeout", "too_large", "upstream_failed")


def map_errors_after_accept(*, is_accepted: bool = True) -> AbstractContextManager[None]:
    """If `is_accepted`, convert errors to `outcome_unknown`, so that nothing repeats the call.

    Otherwise `overloaded` would restore an approval, `unreachable` would let a workflow retry,
    and HTTP 401 would make the credential provider restart the call.
    """
    return _map_errors() if is_accepted else nullcontext()


@contextmanager
def _map_errors() -> Iterator[None]:
    try:
        yield
    except (EgressError, ServiceError, UpstreamError) as error:
        if error.code in _PRESERVED_CODES:
            raise
        raise make_outcome_unknown_error(error.message) from None
    except PyMongoError:
        raise make_outcome_unknown_error("A database operation failed.") from None


def make_outcome_unknown_error(cause: str) -> UpstreamError:
    message = f"accepted the call and may have run it, but a later request failed. {cause}"
    return UpstreamError(message, "outcome_unknown")
