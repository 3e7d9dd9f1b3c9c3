"""Loaded by Schemathesis, which runs in a separate environment."""

import json
import os
import re
from collections import Counter

import schemathesis

_ADDRESS = re.compile(r"(^|_)ur[li]$")
_PORT = int(os.environ["MOCK_PORT"])
_URL = f"http://127.0.0.1:{_PORT}"
# For each path, parameter values that identify existing entries.
_EXISTING_PATH_VALUES = json.loads(os.environ["REAL_PATH_VALUES"])
_request_counts = Counter()


def redirect_to_mock(value):
    """Replace each address in `value` with the mock's, because Sidelane connects to them."""
    if isinstance(value, list):
        return [redirect_to_mock(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {
        name: _URL if _ADDRESS.search(str(name)) else redirect_to_mock(item)
        for name, item in value.items()
    }
    # Without `base_url`, a model has its provider's address and an import its document's.
    if fields.keys() & {"provider", "document"}:
        fields["base_url"] = _URL
    if fields.keys() & {"host", "port"}:
        fields |= {"host": "127.0.0.1", "port": _PORT}
    return fields


@schemathesis.hook
def before_call(context, case, kwargs):
    case.body = redirect_to_mock(case.body)
    _request_counts[case.operation.label] += 1
    # A generated name usually returns 404, and must not match the key that is in use.
    if case.path_parameters and (
        _request_counts[case.operation.label] % 4 or case.path.startswith("/keys")
    ):
        case.path_parameters = {
            name: _EXISTING_PATH_VALUES[case.path][name] for name in case.path_parameters
        }


@schemathesis.check
def no_internal_error(context, response, case):
    """Fail on 500. A 502 is allowed: the mock does not implement every declared protocol."""
    assert response.status_code != 500, "500"
