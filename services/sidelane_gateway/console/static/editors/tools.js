// Editors for connectors, MCP servers, scripts, workflows, aliases and toolsets.

import { renderImportLink, renderUpdateLink } from "../imports/pages.js";
import {
  createCheckbox,
  createCodeInput,
  createCommaListInput,
  createJsonInput,
  createLineListInput,
  createNumberInput,
  createSelect,
  createTextInput,
} from "../inputs/basic.js";
import {
  createAuthInput,
  createKeyValueInput,
  createToolNameInput,
} from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { createRowsInput } from "../inputs/rows.js";
import { createElement } from "../lib/dom.js";
import { omitNulls } from "../lib/json.js";
import { renderBadge, renderChips, renderLink } from "../ui/components.js";
import {
  createDescriptionField,
  createNameField,
  createTimeoutField,
  createVariableFields,
  renderPlaygroundLink,
  renderVariableNames,
  renderWarnings,
} from "./common.js";
import { renderRefreshButtons, renderServerStatus } from "./mcp_server_status.js";
import {
  ANNOTATION_FIELDS,
  ARGUMENT_OPTIONS_FIELD,
  createListInputWithDefault,
  HEADER_AND_BODY_FIELDS,
  READ_ONLY_FIELD,
  RESPONSE_HEADERS_FIELD,
  RESULT_FIELDS,
} from "./tool_options.js";
import { renderToolsetDetails } from "./toolset_details.js";

const HTTP_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "QUERY"];
const EXAMPLE_SCRIPT = 'orders = await call_tool("api__orders", arguments)\n{"count": len(orders)}';

const createGeneralFields = (example) => [
  "General",
  createNameField(example),
  createDescriptionField("The model reads this."),
];
const renderToolActions = (record) => renderPlaygroundLink(record.tool_name);

const PARAMETERS_FIELD = defineField(
  "parameters",
  "Parameters",
  createJsonInput('{"type": "object", "properties": {"status": {"type": "string"}}}'),
  { help: "A JSON Schema of the arguments that the model writes. Write {name} where one goes." },
);

const TRACE_CONTEXT_FIELD = defineField(
  "propagate_trace_context",
  "Send the traceparent header",
  (value) => createCheckbox()(value ?? true),
);

const CREDENTIAL_FIELDS = [
  "Credential",
  defineField("auth", "", createAuthInput(), {
    help: "For a credential that differs by customer, declare a secret call variable instead.",
  }),
];

/** @type {import("./editor.js").Resource} */
export const connectorResource = {
  url: "/api_connectors",
  title: "API connectors",
  itemName: "connector",
  icon: "plug",
  subtitle: "One HTTP request, offered to a model as a tool.",
  emptyHint: "Describe a request to your API, and mark where each customer's values go.",
  columns: {
    Request: (row) => createElement("code.truncate", `${row.request.method} ${row.http_url}`),
    "Call variables": renderVariableNames,
  },
  renderListActions: renderImportLink,
  renderActions: (record) => [
    renderToolActions(record),
    record.imported_from && renderUpdateLink(record.imported_from.name),
  ],
  renderDetails: renderWarnings,
  fields: [
    ...createGeneralFields("orders"),
    PARAMETERS_FIELD,
    "Request",
    defineField(
      "http_url",
      "URL",
      createTextInput("https://api.example.com/accounts/{@account_id}/orders"),
    ),
    defineField("request.method", "Method", createSelect(HTTP_METHODS), { halfWidth: true }),
    createTimeoutField(30),
    defineField("request.query", "Query", createKeyValueInput("query parameter")),
    ...HEADER_AND_BODY_FIELDS,
    ARGUMENT_OPTIONS_FIELD,
    TRACE_CONTEXT_FIELD,
    ...createVariableFields(true),
    ...CREDENTIAL_FIELDS,
    ...RESULT_FIELDS,
    RESPONSE_HEADERS_FIELD,
    ...ANNOTATION_FIELDS,
  ],
};

/** @type {import("./editor.js").Resource} */
export const mcpServerResource = {
  url: "/mcp_servers",
  title: "MCP servers",
  itemName: "MCP server",
  icon: "server",
  subtitle: "Servers whose tools Sidelane calls, with each request's values in their headers.",
  emptyHint: "Give a server's URL, and its tools join the catalogue.",
  columns: { Status: (row) => renderBadge(row.status), Tools: (row) => row.tools.length },
  renderActions: renderRefreshButtons,
  renderDetails: renderServerStatus,
  fields: [
    "General",
    createNameField("crm"),
    createDescriptionField(),
    defineField("url", "URL", createTextInput("https://mcp.example.com/mcp")),
    defineField("headers", "Headers", createKeyValueInput("header")),
    createTimeoutField(30),
    TRACE_CONTEXT_FIELD,
    ...createVariableFields(true),
    ...CREDENTIAL_FIELDS,
    "Discovery credential",
    defineField("discovery_auth", "", createAuthInput({ allowPerUser: false }), {
      help: "Sent with background reads of the tool list, and never with a call.",
    }),
    "Trust",
    defineField(
      "pin_tools",
      "Hold new and changed tools until a manager accepts them",
      createCheckbox(),
    ),
    defineField("read_only_tools", "Tools without side effects", createLineListInput("get_*"), {
      help: "One name or glob on each line, without mcp__SERVER__. Policies read it as tool.read_only.",
    }),
  ],
};

/** @type {import("./editor.js").Resource} */
export const scriptResource = {
  url: "/scripts",
  title: "Scripts",
  itemName: "script",
  icon: "code",
  subtitle: "Python in a sandbox, which can call the tools that it names.",
  emptyHint: "Write a few lines to combine tools, or to trim a result before the model reads it.",
  columns: {
    Calls: (row) => renderChips(row.tools, "No tools"),
    "Call variables": renderVariableNames,
  },
  renderActions: renderToolActions,
  fields: [
    ...createGeneralFields("order_total"),
    PARAMETERS_FIELD,
    "Code",
    defineField("source", "Source", createCodeInput(EXAMPLE_SCRIPT, 8), {
      help: "It reads arguments and variables. Its last expression is its result.",
    }),
    defineField("tools", "Tools that it calls", createLineListInput("api__orders"), {
      help: "One on each line.",
    }),
    createTimeoutField(30),
    READ_ONLY_FIELD,
    ...createVariableFields(false),
  ],
};

const stepsInput = createRowsInput({
  itemName: "step",
  columns: [
    defineField("id", "Id", createTextInput()),
    defineField("tool", "Tool", createToolNameInput()),
    defineField("needs", "After", createCommaListInput()),
    defineField("retries", "Retries", createNumberInput(0)),
    defineField("arguments", "Arguments", createJsonInput("{}", 2), { halfWidth: true }),
    defineField("if", "Only if", createJsonInput("true", 2), { halfWidth: true }),
  ],
  fromRows: (rows) => rows.map(omitNulls),
  keepsUnshownKeys: true,
});

/** @type {import("./editor.js").Resource} */
export const workflowResource = {
  url: "/workflows",
  title: "Workflows",
  itemName: "workflow",
  icon: "flow",
  subtitle: "Tool calls in a fixed order, which go on after a restart.",
  emptyHint: "Chain tools as steps, and offer the chain as one tool.",
  columns: {
    Steps: (row) => renderChips(row.steps.map((step) => step.id)),
    "Call variables": renderVariableNames,
  },
  renderActions: (record) => [
    renderToolActions(record),
    renderLink(`#/runs?target=${record.tool_name}`, "Runs", ".button"),
  ],
  fields: [
    ...createGeneralFields("refund"),
    PARAMETERS_FIELD,
    "Flow",
    defineField("steps", "Steps", stepsInput, {
      help: "Write {steps.ID.result} for what an earlier step gave.",
    }),
    defineField("output", "Output", createJsonInput("", 2), {
      help: "A JSON template. By default, every result.",
    }),
    createTimeoutField(300),
    READ_ONLY_FIELD,
    ...createVariableFields(false),
  ],
};

/** @type {import("./editor.js").Resource} */
export const aliasResource = {
  url: "/aliases",
  title: "Aliases",
  itemName: "alias",
  icon: "link",
  subtitle: "Another tool, with some of its arguments fixed and hidden from the model.",
  emptyHint: "Give a search tool a filter for each customer, without changing the tool.",
  columns: {
    Tool: (row) => createElement("code", row.tool),
    "Call variables": renderVariableNames,
  },
  renderActions: renderToolActions,
  renderDetails: renderWarnings,
  fields: [
    ...createGeneralFields("my_tickets"),
    defineField("tool", "Tool", createToolNameInput()),
    defineField("arguments", "Fixed arguments", createJsonInput('{"customer": "{@customer_id}"}')),
    ...createVariableFields(false),
    ...RESULT_FIELDS,
  ],
};

const membersInput = createRowsInput({
  itemName: "tool",
  columns: [
    defineField("name", "Tool or glob", createToolNameInput()),
    defineField("as", "Offered as", createTextInput()),
  ],
  toRows: (tools) => tools.map((tool) => (typeof tool === "string" ? { name: tool } : tool)),
  fromRows: (rows) => rows.map((row) => (row.as ? row : row.name)),
});

/** @type {import("./editor.js").Resource} */
export const toolsetResource = {
  url: "/toolsets",
  title: "Toolsets",
  itemName: "toolset",
  icon: "layers",
  subtitle: "Named sets of tools. Each is also an MCP server.",
  emptyHint: "Group tools to offer them to a model, or to an MCP client, in one go.",
  columns: {
    Tools: (row) => row.members.length,
    "MCP endpoint": (row) => createElement("code", row.mcp_path),
  },
  renderDetails: renderToolsetDetails,
  fields: [
    "General",
    createNameField("shop"),
    createDescriptionField("MCP clients get this as the server's instructions."),
    defineField("tools", "Tools", membersInput),
    defineField(
      "servers",
      "MCP servers whose resources and prompts it offers",
      createCommaListInput(),
    ),
    defineField(
      "task_tools",
      "Tools that run as MCP tasks",
      createListInputWithDefault(["workflow__*", "agent__*"]),
    ),
    defineField(
      "router",
      "Let the model search these tools, rather than see them all",
      createCheckbox(),
    ),
    defineField(
      "code_mode",
      "Let the model call these tools from code that it writes",
      createCheckbox(),
    ),
  ],
};
