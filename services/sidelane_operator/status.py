"""The `status` of a custom resource."""

from collections.abc import Mapping
from datetime import UTC, datetime

from sidelane import ApiError, Conflict, Forbidden, InvalidRequest, SidelaneError, Unauthenticated
from sidelane_operator.declarations import ReconcileError
from sidelane_operator.kinds import JsonObject

APPLIED = "Applied"
UNAVAILABLE = "Unavailable"

_MAX_MESSAGE_CHARS = 4000


def is_applied(resource: JsonObject, secret_versions: Mapping[str, str]) -> bool:
    """Return whether the status of `resource` is ready, for its spec and `secret_versions`."""
    status = resource.get("status", {})
    return (
        _get_condition(resource).get("status") == "True"
        and status.get("observedGeneration") == resource["metadata"]["generation"]
        and all(secret_versions.get(n) == v for n, v in status.get("secretVersions", {}).items())
    )


def build_status(resource: JsonObject, reason: str, message: str, **fields: object) -> JsonObject:
    """Return the status of `resource`, with a new `Ready` condition and `fields`."""
    generation, previous = resource["metadata"]["generation"], _get_condition(resource)
    state = "True" if reason == APPLIED else "False"
    transition_time = (
        previous.get("lastTransitionTime") if previous.get("status") == state else None
    )
    condition = {
        "type": "Ready",
        "status": state,
        "reason": reason,
        "message": message[:_MAX_MESSAGE_CHARS],
        "observedGeneration": generation,
        "lastTransitionTime": transition_time or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    return {
        **resource.get("status", {}),
        **fields,
        "observedGeneration": generation,
        "conditions": [condition],
    }


def describe_error(error: ReconcileError | SidelaneError) -> tuple[str, str]:
    """Return the reason and the message of the `Ready` condition."""
    problems = error.problems if isinstance(error, ApiError) else ()
    message = " ".join(problem.message for problem in problems) or str(error)
    match error:
        case ReconcileError():
            return error.reason, message
        case InvalidRequest():
            return "Invalid", message
        case Conflict():
            return "Conflict", message
        case Unauthenticated() | Forbidden():
            return "Unauthorized", message
    return UNAVAILABLE, message


def _get_condition(resource: JsonObject) -> JsonObject:
    return next(iter(resource.get("status", {}).get("conditions", ())), {})
