import pytest

from tests.harness.api import STRING, build_object_schema, create_connector
from tests.harness.mcp_calls import create_record


@pytest.fixture
def api(api, upstream):
    """Has `api__t`, which sends `account_id` in its path and `locale` in its query."""
    create_connector(
        api,
        upstream.url + "/accounts/{@account_id}",
        request={"method": "GET", "query": {"locale": "{@locale}"}},
        call_variables=build_object_schema("account_id", account_id=STRING, locale=STRING),
    )
    api.toolset = create_record(api, "toolsets", name="all", tools=["api__*"])
    return api
