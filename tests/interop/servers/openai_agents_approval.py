"""Runs an agent with openai-agents' hosted MCP tool, and prints what its approval flow saw."""

import asyncio
import json
import sys

from agents import (
    Agent,
    HostedMCPTool,
    ModelSettings,
    OpenAIResponsesModel,
    Runner,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, DefaultAsyncHttpxClient


async def run_agent(config):
    requests = []

    def answer_request(request):
        requests.append([request.data.name, request.data.arguments])
        return {"approve": config["approve"]}

    tool_config = {
        "type": "mcp",
        "server_label": "shop",
        "server_url": f"{config['url']}/toolsets/all/mcp",
        "require_approval": config["require_approval"],
    }
    callback = answer_request if config["flow"] == "callback" else None
    http = DefaultAsyncHttpxClient(trust_env=False)
    client = AsyncOpenAI(base_url=f"{config['url']}/v1", api_key=config["key"], http_client=http)
    agent = Agent(
        name="clerk",
        model=OpenAIResponsesModel(config["model"], client),
        model_settings=ModelSettings(extra_body={"tool_variables": config["variables"]}),
        tools=[HostedMCPTool(tool_config=tool_config, on_approval_request=callback)],
    )
    result = await Runner.run(agent, "Refund me.")
    while result.interruptions:
        state = result.to_state()
        for interruption in result.interruptions:
            requests.append([interruption.name, interruption.arguments])
            (state.approve if config["approve"] else state.reject)(interruption)
        result = await Runner.run(agent, state)
    print(json.dumps({"requests": requests, "output": result.final_output}))


set_tracing_disabled(True)
asyncio.run(run_agent(json.load(sys.stdin)))
