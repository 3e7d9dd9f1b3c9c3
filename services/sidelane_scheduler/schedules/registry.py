"""The kinds of `request` that a schedule can contain. Add a new kind to `REQUEST_KINDS`."""

from collections.abc import Mapping
from typing import Any

from sidelane_core.errors import make_validation_error
from sidelane_scheduler.schedules.kinds import RequestKind
from sidelane_scheduler.schedules.requests import form, response, tool, workflow

REQUEST_KINDS: Mapping[str, RequestKind] = {
    kind.name: kind for kind in (form.KIND, response.KIND, tool.KIND, workflow.KIND)
}


def detect_request_kind(request: Mapping[str, Any]) -> RequestKind:
    kinds = REQUEST_KINDS.values()
    matches = [
        kind for kind in kinds if any(field in request for field in kind.discriminator_fields)
    ]
    if len(matches) != 1:
        fields = ", ".join(sorted(field for kind in kinds for field in kind.discriminator_fields))
        raise make_validation_error(
            "request", f"request must specify exactly one target, with one of: {fields}."
        )
    return matches[0]
