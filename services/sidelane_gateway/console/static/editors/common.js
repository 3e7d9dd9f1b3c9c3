// Fields and table columns shared by several resource editors.

import { createNumberInput, createTextArea, createTextInput } from "../inputs/basic.js";
import {
  createCallVariablesInput,
  createInstallValuesInput,
} from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { createValuesInput } from "../inputs/stored_values.js";
import { appendQuery } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { renderAlert, renderChips, renderIfPermitted, renderLink } from "../ui/components.js";
import { renderIcon } from "../ui/icons.js";
import { createSinglePageFetcher, renderList } from "../ui/list.js";

const MAX_ROWS_WITHOUT_SEARCH = 10;

export const createNameField = (example) => defineField("name", "Name", createTextInput(example));

export const createDescriptionField = (help) =>
  defineField("description", "Description", createTextArea(), { help });

export const createTimeoutField = (seconds) =>
  defineField("timeout_seconds", "Timeout in seconds", createNumberInput(seconds), {
    halfWidth: true,
  });

export const createVariableFields = (allowSecrets) => [
  "Values that the model never sees",
  defineField("call_variables", "Call variables", createCallVariablesInput({ allowSecrets }), {
    help: "Sent by your application with each request. Write {@name} where one goes.",
  }),
  defineField("install_values", "Install values", createInstallValuesInput({ allowSecrets }), {
    help: "Set once, here. Write {$name} where one goes.",
  }),
];

/** One list of rows for the fields `tool_variables` and `tool_variable_secrets`. */
export function createToolVariablesField(help) {
  const createInput = (storedPlain, record) => {
    const input = createValuesInput({ plain: storedPlain, secrets: record.tool_variable_secrets });
    const read = () => {
      const { plain, secrets } = input.read();
      return { tool_variables: plain, tool_variable_secrets: secrets };
    };
    return { node: input.node, read };
  };
  return defineField("tool_variables", "Call variables", createInput, { help, spread: true });
}

export function renderVariableNames(row) {
  const isComposite = /^(agent|alias|workflow|script)__/.test(row.tool_name ?? row.name);
  return renderChips(
    Object.keys(row.call_variables.properties),
    isComposite ? "None of its own" : "None",
  );
}

export function renderPlaygroundLink(tool, classNames = ".button") {
  const link = renderLink(
    appendQuery("#/playground", { tool }),
    [renderIcon("play"), "Try it"],
    classNames,
  );
  return renderIfPermitted("tools", link);
}

export function renderWarnings(record) {
  return record.warnings.map((warning) => renderAlert("warning", warning));
}

export async function renderToolList(tools, getToolName, columns) {
  const toolList = await renderList({
    fetchPage: createSinglePageFetcher(tools),
    emptyState: createElement("p.muted", "No tools."),
    getSearchText:
      tools.length > MAX_ROWS_WITHOUT_SEARCH
        ? (tool) => `${getToolName(tool)} ${tool.name}`
        : undefined,
    columns: {
      Tool: (tool) => createElement("code", getToolName(tool)),
      ...columns,
      "": (tool) => renderPlaygroundLink(getToolName(tool), ".button.small"),
    },
  });
  return createElement(".scrollable", { tabindex: 0 }, toolList);
}
