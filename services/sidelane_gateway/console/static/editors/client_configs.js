// Configurations that connect MCP clients and agent frameworks to a toolset.

import { formatJson } from "../lib/json.js";

const VARIABLES_HEADER = "Sidelane-Tool-Variables";
const META_KEY = '"artific/tool_variables"';
const PYTHON_AUTHORIZATION = '"Authorization": "Bearer " + os.environ["SIDELANE_KEY"]';
const EXAMPLE_VALUES = { number: 0, integer: 0, boolean: false };

/** Returns the text of each configuration, by the client's name. */
export function buildClientConfigs(toolset) {
  const url = location.origin + toolset.mcp_path;
  const { properties } = toolset.call_variables;
  const values = Object.fromEntries(
    toolset.required_tool_variables.map((name) => {
      const { enum: choices, type } = properties[name];
      return [name, choices?.[0] ?? EXAMPLE_VALUES[type] ?? `YOUR_${name.toUpperCase()}`];
    }),
  );
  const headers = {
    Authorization: "Bearer YOUR_KEY",
    ...(Object.keys(values).length > 0 && { [VARIABLES_HEADER]: JSON.stringify(values) }),
  };
  const buildJsonConfig = (rootKey, type) =>
    formatJson({ [rootKey]: { [toolset.name]: { type, url, headers } } });
  const pythonValues = formatPythonDict(values);
  return {
    "Claude Code (.mcp.json)": buildJsonConfig("mcpServers", "http"),
    "Cursor (.cursor/mcp.json)": buildJsonConfig("mcpServers", undefined),
    "VS Code (.vscode/mcp.json)": buildJsonConfig("servers", "http"),
    "MCP Python SDK": buildPythonSdkConfig(url, pythonValues),
    "openai-agents": buildOpenAiAgentsConfig(url, pythonValues),
    "pydantic-ai": buildPydanticAiConfig(url, pythonValues),
    LangChain: buildLangChainConfig(url, pythonValues),
    "Vercel AI SDK": buildVercelConfig(url, formatJson(values)),
  };
}

function formatPythonDict(values) {
  const formatValue = (value) =>
    value === true ? "True" : value === false ? "False" : JSON.stringify(value);
  const items = Object.entries(values).map(([name, value]) => `"${name}": ${formatValue(value)}`);
  return `{${items.join(", ")}}`;
}

const buildPythonSdkConfig = (url, values) => `import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

url = "${url}"
headers = {${PYTHON_AUTHORIZATION}}
meta = {${META_KEY}: ${values}}


async def main():
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        print([tool.name for tool in (await client.list_tools()).tools])
        # await client.call_tool(name, arguments, meta=meta)


asyncio.run(main())`;

const buildOpenAiAgentsConfig = (url, values) => `import os

from agents.mcp import MCPServerStreamableHttp

values = ${values}
server = MCPServerStreamableHttp(
    {
        "url": "${url}",
        "headers": {${PYTHON_AUTHORIZATION}},
    },
    tool_meta_resolver=lambda call: {${META_KEY}: call.run_context.context},
)
# async with server:
#     await Runner.run(Agent(name="Agent", mcp_servers=[server]), prompt, context=values)`;

const buildPydanticAiConfig = (url, values) => `import os

from pydantic_ai.mcp import MCPToolset


async def add_values(context, call_tool, name, arguments):
    return await call_tool(name, arguments, metadata={${META_KEY}: context.deps})


values = ${values}
toolset = MCPToolset(
    "${url}",
    headers={${PYTHON_AUTHORIZATION}},
    process_tool_call=add_values,
)
# Agent(model, toolsets=[toolset], deps_type=dict).run_sync(prompt, deps=values)`;

const buildLangChainConfig = (url, values) => `import json
import os

from langchain_mcp_adapters.client import MultiServerMCPClient

values = ${values}
connection = {
    "transport": "streamable_http",
    "url": "${url}",
    "headers": {
        ${PYTHON_AUTHORIZATION},
        "${VARIABLES_HEADER}": json.dumps(values),
    },
}
client = MultiServerMCPClient({"sidelane": connection})
# create_agent(model, await client.get_tools())`;

const buildVercelConfig = (url, values) => `import { createMCPClient } from "@ai-sdk/mcp";

const values = ${values};
const client = await createMCPClient({
  transport: {
    type: "http",
    url: "${url}",
    headers: {
      Authorization: "Bearer " + process.env.SIDELANE_KEY,
      "${VARIABLES_HEADER}": JSON.stringify(values),
    },
  },
});
// generateText({ model, prompt, tools: await client.tools() })`;
