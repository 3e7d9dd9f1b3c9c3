"""A real llama.cpp server answers through every entry point, over each API that it serves.

The model is too small to call tools, so the tool loop is tested only with scripted models.
"""

import anthropic
import openai
import pytest

from tests.harness.api import assert_created
from tests.harness.fakes.model import PATHS
from tests.interop.servers.llama_cpp import start_llama_server

MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
MAX_TOKENS = 16


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    with start_llama_server(tmp_path_factory.mktemp("llama") / "log.txt") as url:
        yield url


def request_response(url, key, stream):
    request = {"input": MESSAGES, "max_output_tokens": MAX_TOKENS, "temperature": 0}
    with openai.OpenAI(base_url=url, api_key=key) as client:
        response = client.responses.create(model="llama", stream=stream, **request)
        if stream:
            response = list(response)[-1].response
    return response.output_text, response.usage.output_tokens


def request_chat_completion(url, key, stream):
    request = {"model": "llama", "messages": MESSAGES, "max_tokens": MAX_TOKENS, "temperature": 0}
    with openai.OpenAI(base_url=url, api_key=key) as client:
        if not stream:
            completion = client.chat.completions.create(**request)
            return completion.choices[0].message.content, completion.usage.completion_tokens
        options = {"stream": True, "stream_options": {"include_usage": True}}
        chunks = list(client.chat.completions.create(**request, **options))
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return text, chunks[-1].usage.completion_tokens


def request_message(url, key, stream):
    request = {"model": "llama", "messages": MESSAGES, "max_tokens": MAX_TOKENS}
    request["extra_body"] = {"temperature": 0}
    with anthropic.Anthropic(base_url=url, api_key=key) as client:
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)
    return message.content[0].text, message.usage.output_tokens


@pytest.mark.parametrize("provider", PATHS)
@pytest.mark.parametrize(
    "send_request", [request_response, request_chat_completion, request_message]
)
def test_real_model_answers_plain_and_streamed(stack, api, llama_url, provider, send_request):
    base_url = llama_url if provider == "anthropic" else f"{llama_url}/v1"
    declaration = {"name": "llama", "provider": provider, "base_url": base_url}
    assert_created(api.post("/models", json=declaration))

    for stream in False, True:
        text, output_token_count = send_request(stack.url, api.key, stream)

        assert "Paris" in text
        assert 0 < output_token_count <= MAX_TOKENS
