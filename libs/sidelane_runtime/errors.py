"""Maps any exception to the `ServiceError` that a caller receives."""

from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from sidelane_core.errors import ServiceError

# The driver sets these labels after a write conflict or a change of primary.
_TRANSIENT_LABELS = (
    "TransientTransactionError",
    "UnknownTransactionCommitResult",
    "RetryableWriteError",
)
_OUT_OF_DISK_SPACE_CODE = 14031


def _is_disk_full(error: PyMongoError) -> bool:
    if not isinstance(error, OperationFailure):
        return False
    details = error.details or {}
    # The storage engine's own errors have a generic code, and the text of ENOSPC.
    return any(
        entry.get("code") == _OUT_OF_DISK_SPACE_CODE
        or entry.get("errmsg", "").endswith("No space left on device")
        for entry in details.get("writeErrors") or [details]
    )


def is_transient_database_error(error: BaseException) -> bool:
    return isinstance(error, PyMongoError) and (
        isinstance(error, ConnectionFailure)
        or error.timeout
        or _is_disk_full(error)
        or any(map(error.has_error_label, _TRANSIENT_LABELS))
    )


def to_service_error(error: BaseException, *, may_have_run: bool = False) -> ServiceError:
    """A `ServiceError` is returned unchanged.

    Set `may_have_run` after a write: one that timed out may have been stored, and clients retry
    on `unavailable`.
    """
    if isinstance(error, ServiceError):
        return error
    if is_transient_database_error(error):
        if may_have_run:
            return ServiceError("outcome_unknown", "The database was lost. The work may have run.")
        return ServiceError("unavailable", "The database cannot be reached.", retry_after=1)
    return ServiceError("internal", "Internal error. The service log has the stack trace.")
