// Uses a toolset as an MCP client does: tools, resources and prompts, with progress and elicitation.

import { createSelect, createTextInput } from "../../inputs/basic.js";
import { createNameInput } from "../../inputs/declaration_inputs.js";
import {
  createFieldGroup,
  createLabelledField,
  defineField,
  renderForm,
} from "../../inputs/group.js";
import { encodePath, getJson } from "../../lib/api.js";
import { createElement, setChildren } from "../../lib/dom.js";
import { formatJson } from "../../lib/json.js";
import { hasPermission } from "../../lib/session.js";
import { renderAlert, renderButton, renderCard, renderEmptyState } from "../../ui/components.js";
import { showDialog } from "../../ui/dialogs.js";
import { renderComparison, renderContentBlock, renderToolCall } from "./comparison.js";
import {
  createArgumentFields,
  createPicker,
  createVariableFields,
  mergeVariables,
  renderPlayground,
} from "./inputs.js";
import { connectToToolset } from "./mcp_client.js";

const RESOURCE_KIND = {
  method: "resources/read",
  submitLabel: "Read",
  createFields: () => [defineField("uri", "URI", createTextInput())],
  buildParams: (_, { uri }) => ({ uri: requireCompleteUri(uri) }),
  renderResult: (result) =>
    result.contents.map((resource) => renderContentBlock({ type: "resource", resource })),
};

const ITEM_KINDS = [
  {
    label: "Tool",
    listMethod: "tools/list",
    resultKey: "tools",
    method: "tools/call",
    submitLabel: "Call",
    createFields: (tool) => createArgumentFields(tool.inputSchema),
    buildParams: buildNamedParams,
    renderResult: (result, { name, arguments: args }) =>
      renderToolCall({
        name,
        arguments: formatJson(args),
        content: result.content,
        error: result.isError,
      }),
  },
  { ...RESOURCE_KIND, label: "Resource", listMethod: "resources/list", resultKey: "resources" },
  {
    ...RESOURCE_KIND,
    label: "Resource template",
    listMethod: "resources/templates/list",
    resultKey: "resourceTemplates",
  },
  {
    label: "Prompt",
    listMethod: "prompts/list",
    resultKey: "prompts",
    method: "prompts/get",
    submitLabel: "Get",
    createFields: (prompt) => createArgumentFields(buildPromptSchema(prompt.arguments ?? [])),
    buildParams: buildNamedParams,
    renderResult: (result) =>
      result.messages.map(({ role, content }) =>
        createElement(
          ".stack.compact",
          createElement("span.muted", role),
          renderContentBlock(content),
        ),
      ),
  },
];

export async function renderToolsetPage({ query, signal }) {
  const input = createNameInput("/toolsets", "Type to search");
  const picker = createPicker("toolset", "Toolset", input, "#/playground/toolset", query);
  if (!query.toolset) {
    const hint = "Use its tools, resources and prompts as an MCP client would.";
    const emptyState = renderEmptyState("play", "Choose a toolset", hint);
    return renderPlayground("toolset", picker.node, emptyState);
  }
  const [client, toolset] = await Promise.all([
    connectToToolset(query.toolset),
    hasPermission("manage") && getJson(encodePath`/toolsets/${query.toolset}`),
  ]);
  const variableSchema = toolset.call_variables ?? { properties: {} };
  const itemsNode = createElement(".stack");
  // Lists and requests both send these values.
  const variableInputs = createFieldGroup(createVariableFields(variableSchema))({});
  const readUserInput = () => {
    picker.requireUnchanged();
    try {
      return variableInputs.read();
    } catch (error) {
      throw new Error(`A call variable is not valid. ${error.message}`, { cause: error });
    }
  };
  const context = { client, variableSchema, readUserInput, pageSignal: signal };
  let lastListNumber = 0;
  async function showItems(variables) {
    const listNumber = ++lastListNumber;
    const lists = await Promise.all(
      ITEM_KINDS.map((kind) => client.listItems(kind.listMethod, kind.resultKey, variables)),
    );
    if (listNumber !== lastListNumber) return;
    const warnings = new Set(lists.flatMap((list) => list.warnings));
    const entries = lists.flatMap(({ items }, index) =>
      items.map((item) => ({ item, kind: ITEM_KINDS[index] })),
    );
    setChildren(
      itemsNode,
      [...warnings].map((warning) => renderAlert("warning", warning)),
      entries.length
        ? renderItemChooser(context, entries)
        : createElement("p.muted", "This toolset offers you nothing."),
    );
  }
  setChildren(itemsNode, createElement("p.muted", "Listing…"));
  showItems({});
  const listButton = renderButton("List with these values", () =>
    showItems(mergeVariables(readUserInput())),
  );
  return renderPlayground(
    "toolset",
    picker.node,
    variableInputs.node,
    createElement(".actions", listButton),
    itemsNode,
  );
}

function renderItemChooser(context, entries) {
  const labels = entries.map(({ item, kind }) => `${kind.label}: ${item.name}`);
  const select = createSelect({ ...labels })();
  const requestNode = createElement(".stack");
  const showRequestForm = () =>
    setChildren(requestNode, renderRequestForm(context, entries[select.read()]));
  select.node.addEventListener("change", showRequestForm);
  showRequestForm();
  const field = createLabelledField({ label: "Tool, resource or prompt", node: select.node });
  return [field.node, requestNode];
}

function renderRequestForm(context, { item, kind }) {
  const resultNode = createElement(".stack");
  const submit = async (values) => {
    const userInput = context.readUserInput();
    const [params, variables] = [kind.buildParams(item, values), mergeVariables(userInput)];
    const { result, traceId } = await callWithProgress(context, resultNode, {
      method: kind.method,
      params,
      variables,
    });
    const comparison = await renderComparison({
      body: { method: kind.method, ...params, tool_variables: variables },
      userInput,
      variableSchema: context.variableSchema,
      transcript: kind.renderResult(result, params),
      traceId,
    });
    setChildren(resultNode, comparison).scrollIntoView({ block: "nearest" });
  };
  return [
    item.description && createElement("p.muted", item.description),
    renderForm({
      fields: kind.createFields(item),
      values: { uri: item.uri ?? item.uriTemplate },
      submitLabel: kind.submitLabel,
      submit,
    }),
    resultNode,
  ];
}

/** Displays the request's progress and a Cancel button in `node`, until the request ends. */
async function callWithProgress({ client, pageSignal }, node, { method, params, variables }) {
  const controller = new AbortController();
  const progressBar = createElement("progress", { "aria-label": "Progress" });
  const statusText = createElement("p", { role: "status" }, "Waiting for the result…");
  const cancelButton = renderButton("Cancel the request", () => controller.abort());
  const onProgress = ({ progress, total, message }) => {
    if (total > 0) Object.assign(progressBar, { max: total, value: progress });
    setChildren(
      statusText,
      total ? `${progress} of ${total}` : progress,
      message && `: ${message}`,
    );
  };
  const onElicitation = async (elicitation) =>
    (node.isConnected && (await showElicitationDialog(elicitation))) || { action: "cancel" };
  setChildren(
    node,
    renderCard(
      "",
      statusText,
      createElement("div", progressBar),
      createElement(".actions", cancelButton),
    ),
  );
  const signal = AbortSignal.any([controller.signal, pageSignal]);
  try {
    return await client.callMethod(method, params, {
      variables,
      signal,
      onProgress,
      onElicitation,
    });
  } finally {
    if (document.activeElement === cancelButton)
      node.parentNode.querySelector("form button.primary").focus();
    setChildren(node);
  }
}

/** A policy's confirmation is an elicitation without fields. */
function showElicitationDialog({ message, requestedSchema }) {
  return showDialog("The call needs your answer", (close) => [
    createElement("p.pre-wrap", message),
    renderForm({
      fields: createArgumentFields(requestedSchema, { title: "" }),
      submitLabel: "Accept",
      secondaryActions: renderButton("Decline", () => close({ action: "decline" })),
      submit: ({ arguments: content = {} }) => close({ action: "accept", content }),
    }),
  ]);
}

function buildNamedParams({ name }, { arguments: args = {} }) {
  return { name, arguments: args };
}

function buildPromptSchema(promptArguments) {
  return {
    properties: Object.fromEntries(
      promptArguments.map(({ name, description }) => [name, { type: "string", description }]),
    ),
    required: promptArguments.filter(({ required }) => required).map(({ name }) => name),
  };
}

/** This is not the field's `validate`, which would reject a template as the initial value. */
function requireCompleteUri(uri) {
  const placeholder = uri?.match(/\{[^{}]*\}/);
  if (uri && !placeholder) return uri;
  const message = uri ? `Replace ${placeholder[0]} with a value.` : "Give the resource's URI.";
  throw Object.assign(new Error(message), { fieldErrors: [{ field: "uri", message }] });
}
