import pytest

from tests.harness.seeded_stack import open_seeded_stack


@pytest.fixture(scope="package")
def seeded_stack(servers, tmp_path_factory):
    """Shared by the package, so tests must not modify the seeded data."""
    with open_seeded_stack(servers, tmp_path_factory.mktemp("world")) as world:
        yield world
