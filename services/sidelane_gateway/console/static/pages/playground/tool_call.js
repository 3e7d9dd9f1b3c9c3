// Calls one tool over REST.

import { createNameInput } from "../../inputs/declaration_inputs.js";
import { renderForm } from "../../inputs/group.js";
import { encodePath, getJson, postJson } from "../../lib/api.js";
import { createElement, setChildren } from "../../lib/dom.js";
import { formatJson } from "../../lib/json.js";
import { renderCodeBlock, renderEmptyState, renderLink } from "../../ui/components.js";
import { renderApprovalStatus, renderComparison, renderToolCall } from "./comparison.js";
import {
  createArgumentFields,
  createPicker,
  createVariableFields,
  mergeVariables,
  renderPlayground,
} from "./inputs.js";

export async function renderToolCallPage({ query }) {
  const tool = query.tool && (await getJson(encodePath`/tools/${query.tool}`));
  const picker = createPicker(
    "tool",
    "Tool",
    createNameInput("/tools", "Type to search"),
    "#/playground",
    query,
  );
  if (!tool) {
    const catalogueLink = renderLink("#/tools", "Browse the catalogue", ".button");
    return renderPlayground(
      "tool",
      picker.node,
      renderEmptyState(
        "play",
        "Choose a tool",
        "Call it as your application would.",
        catalogueLink,
      ),
    );
  }
  const resultNode = createElement(".stack");
  const fields = [
    ...createArgumentFields(tool.parameters),
    ...createVariableFields(tool.call_variables),
  ];
  const submit = async ({ arguments: args = {}, ...userInput }) => {
    picker.requireUnchanged();
    setChildren(resultNode);
    const result = await callTool(tool, args, userInput).catch((error) => {
      if (error.body?.code !== "approval_required") throw error;
      return renderApprovalStatus(error.body.approval_id);
    });
    setChildren(resultNode, result).scrollIntoView({ block: "nearest" });
  };
  const subtitle = tool.description && createElement("p.muted", tool.description);
  return renderPlayground(
    "tool",
    picker.node,
    subtitle,
    createElement(".two-columns", renderForm({ fields, submitLabel: "Call", submit })),
    resultNode,
  );
}

/** Resolves with the rendered result. */
async function callTool(tool, args, userInput) {
  const { name, description, parameters, call_variables: variableSchema } = tool;
  const body = { arguments: args, tool_variables: mergeVariables(userInput) };
  const response = await postJson(encodePath`/tools/${name}/call`, body);
  const transcript = [
    renderToolCall({
      name,
      arguments: formatJson(args),
      content: response.content,
      error: response.is_error,
    }),
    createElement(
      "details",
      createElement("summary", "The tool's definition"),
      renderCodeBlock({ name, description, parameters }),
    ),
  ];
  const traceId = response.trace_id;
  return renderComparison({ body, userInput, variableSchema, transcript, traceId });
}
