// The page frame and the inputs that the playground's modes share.

import { createSchemaFields, createVariableValuesInput } from "../../inputs/declaration_inputs.js";
import { defineField, renderForm } from "../../inputs/group.js";
import { appendQuery } from "../../lib/api.js";
import { createElement } from "../../lib/dom.js";
import { navigateTo } from "../../lib/router.js";
import { renderPage, renderTabs } from "../../ui/components.js";

export function renderPlayground(mode, ...content) {
  const modeTabs = renderTabs([
    ["Call a tool", "#/playground", mode === "tool"],
    ["Chat with an agent", "#/playground/chat", mode === "agent"],
    ["Use a toolset", "#/playground/toolset", mode === "toolset"],
  ]);
  const subtitle = "These calls are real. The browser keeps nothing that you type here.";
  return renderPage({ title: "Playground", subtitle, actions: modeTabs }, content);
}

export function createPicker(name, label, input, href, query) {
  const submit = (values) => navigateTo(appendQuery(href, values));
  const pickerForm = renderForm({
    fields: [defineField(name, label, input)],
    values: query,
    submitLabel: "Open",
    submit,
  });
  // The form below the picker is built for `query[name]`, and must not run under another name.
  const requireUnchanged = () => {
    if (pickerForm.querySelector("input").value.trim() === query[name]) return;
    throw new Error(
      `Nothing was sent: this form is for ${query[name]}, but the ${label} box was changed. ` +
        "Press Open, or restore the name.",
    );
  };
  return { node: createElement(".filters", pickerForm), requireUnchanged };
}

/** Returns a card of fields under `arguments`, or no card if `schema` has no properties. */
export function createArgumentFields(schema, { title = "Arguments, which the model writes" } = {}) {
  const properties = Object.entries(schema.properties ?? {}).map(([name, property]) => [
    name,
    unwrapNullable(property),
  ]);
  const fields = createSchemaFields("arguments", {
    ...schema,
    properties: Object.fromEntries(properties),
  });
  return title && fields.length ? [title, ...fields] : fields;
}

/** Converts `anyOf: [X, {type: "null"}]` to X, so that it gets the input of X instead of JSON. */
function unwrapNullable(property) {
  const variants = (property.anyOf ?? property.oneOf)?.filter(({ type }) => type !== "null");
  return variants?.length === 1 ? { ...variants[0], ...property } : property;
}

export function createVariableFields(schema) {
  return [
    "Call variables, which your application sends",
    ...createSchemaFields("tool_variables", schema),
    defineField("others", "Other values", createVariableValuesInput()),
  ];
}

export function mergeVariables(userInput) {
  return { ...userInput.others, ...userInput.tool_variables };
}
