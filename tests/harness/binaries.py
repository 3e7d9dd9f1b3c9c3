"""System binaries that some tests require."""

import os

import pytest


def require_binary(name, path):
    """Skip the test if `path` is None. Fail it in CI, which installs the binary `name`."""
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"{name} is not on PATH.")
