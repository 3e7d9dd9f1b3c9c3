import anthropic
import openai
import pytest

from tests.harness import api as short
from tests.system.turns.common import create_record


@pytest.fixture
def orders(api, upstream):
    """The upstream of `api__orders`, which needs `account_id` and the secret `customer_token`."""
    upstream.default = lambda _: {"orders": ["B-7"]}
    create_record(api, "api_connectors", **short.build_orders_connector(upstream.url))
    return upstream


@pytest.fixture(scope="session")
def openai_http():
    with openai.DefaultHttpxClient(trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def anthropic_http():
    with anthropic.DefaultHttpxClient(trust_env=False) as client:
        yield client


@pytest.fixture
def openai_client(stack, api, openai_http):
    return openai.OpenAI(base_url=f"{stack.url}/v1", api_key=api.key, http_client=openai_http)


@pytest.fixture
def anthropic_client(stack, api, anthropic_http):
    return anthropic.Anthropic(base_url=stack.url, api_key=api.key, http_client=anthropic_http)
