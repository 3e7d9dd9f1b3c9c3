// Editors for agents, evaluation suites and scenarios.

import { createAgentInput } from "../inputs/agent_input.js";
import {
  createAutocompleteInput,
  createJsonInput,
  createLineListInput,
  createSelect,
  createTextArea,
  createTextInput,
} from "../inputs/basic.js";
import { createKeyValueInput, createToolNameInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { createRowsInput } from "../inputs/rows.js";
import { appendQuery, encodePath, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { omitNulls, toText } from "../lib/json.js";
import { navigateTo } from "../lib/router.js";
import { fetchSession } from "../lib/session.js";
import { renderRunList } from "../pages/runs.js";
import {
  renderButton,
  renderCard,
  renderChips,
  renderIfPermitted,
  renderLink,
  renderTable,
} from "../ui/components.js";
import { confirmDiscardEdits, showFormDialog } from "../ui/dialogs.js";
import { renderIcon } from "../ui/icons.js";
import {
  createDescriptionField,
  createNameField,
  createTimeoutField,
  createToolVariablesField,
} from "./common.js";
import { renderCreateLink, renderEditorPage, renderRecordList } from "./editor.js";

const modelNameInput = createAutocompleteInput(async () => (await fetchSession()).models);

const toolReferencesInput = createRowsInput({
  itemName: "tool",
  columns: [
    defineField("type", "Kind", createSelect(["tool", "toolset"])),
    defineField("name", "Name", createToolNameInput()),
  ],
});

/** @type {import("./editor.js").Resource} */
export const agentResource = {
  url: "/agents",
  title: "Agents",
  itemName: "agent",
  icon: "spark",
  subtitle: "A model, its instructions and its tools, under one name.",
  emptyHint: "Pick a model, give it tools, and chat with it in the playground.",
  columns: {
    Model: (row) => createElement("code", row.model),
    "Required variables": (row) => renderChips(row.required_tool_variables, "None"),
  },
  renderActions: (record) =>
    renderIfPermitted(
      "tools",
      renderLink(
        appendQuery("#/playground/chat", { agent: record.name }),
        [renderIcon("chat"), "Chat"],
        ".button",
      ),
    ),
  renderDetails: (record) =>
    renderCard("Variables that its tools need", renderVariableTable(record.call_variables)),
  fields: [
    "General",
    createNameField("support"),
    createDescriptionField("Another model reads this when the agent is one of its tools."),
    defineField("model", "Model", modelNameInput, { halfWidth: true }),
    createTimeoutField(300),
    "Behaviour",
    defineField("instructions", "Instructions", createTextArea("You help {{customer}}.", 5)),
    defineField("variables", "Defaults for {{name}}", createKeyValueInput("default"), {
      help: "The model reads these. A customer's token belongs in a call variable.",
    }),
    defineField("tools", "Tools", toolReferencesInput),
  ],
};

function renderVariableTable({ properties, required }) {
  const names = Object.keys(properties);
  if (!names.length) return createElement("p.muted", "Its tools take no call variables.");
  const columns = {
    Name: (name) => createElement("code", name),
    Type: (name) => (properties[name]["x-secret"] ? "secret" : properties[name].type),
    Required: (name) => (required.includes(name) ? "Yes" : "No"),
    Description: (name) => properties[name].description,
  };
  return renderTable(columns, names);
}

/** @type {import("./editor.js").Resource} */
export const suiteResource = {
  url: "/eval_suites",
  title: "Evaluations",
  itemName: "suite",
  icon: "check",
  subtitle: "Scenarios that an agent must get right.",
  emptyHint: "Make a suite, add scenarios to it, and run them after each change to an agent.",
  columns: { Agent: (row) => row.agent },
  renderActions: (record) =>
    renderIfPermitted(
      "call",
      renderButton([renderIcon("play"), "Run"], () => runEvaluation(record)),
    ),
  renderDetails: async (record) => {
    const resource = createScenarioResource(record.id);
    const [scenarioList, runList] = await Promise.all([
      renderRecordList(resource),
      renderRunList(`/eval_suites/${record.id}/runs`),
    ]);
    const addButton = createElement(".actions", renderCreateLink(resource));
    return [renderCard("Scenarios", scenarioList, addButton), renderCard("Runs", runList)];
  },
  fields: [
    "General",
    createNameField("support"),
    createDescriptionField(),
    defineField("agent", "Agent", createAgentInput()),
  ],
};

async function runEvaluation(suite) {
  if (!(await confirmDiscardEdits())) return;
  const run = await showFormDialog({
    title: `Run ${suite.name}`,
    values: suite,
    fields: [
      defineField("agent", "Agent", createAgentInput(), { halfWidth: true }),
      defineField("model", "Another model", modelNameInput, { halfWidth: true }),
      createToolVariablesField("Sent in every scenario. A scenario's own value wins."),
    ],
    submitLabel: "Run",
    submit: (values) => postJson(`/eval_suites/${suite.id}/runs`, omitNulls(values)),
  });
  if (run) navigateTo(`#/runs/${run.id}`);
}

const expectedCallsInput = createRowsInput({
  itemName: "call",
  columns: [
    defineField("name", "Tool", createToolNameInput()),
    defineField("arguments", "With arguments", createJsonInput("{}", 1)),
  ],
  fromRows: (rows) => rows.map(omitNulls),
});

// A scenario's `input` is a single message (a string) or a conversation (an array).
const createScenarioMessageInput = (value) =>
  (Array.isArray(value) ? createJsonInput() : createTextArea("", 3))(value);

function createScenarioResource(suiteId) {
  return {
    url: encodePath`/eval_suites/${suiteId}/scenarios`,
    backLink: ["Suite", encodePath`#/eval_suites/${suiteId}`],
    itemName: "scenario",
    icon: "check",
    emptyHint: "A scenario is a message, and what the answer must hold.",
    columns: { Input: (row) => createElement("p.truncate", toText(row.input)) },
    fields: [
      "Given",
      createNameField("open-orders"),
      defineField("input", "Message", createScenarioMessageInput),
      createToolVariablesField("A secret is stored encrypted. Other values can be read back."),
      defineField("agent_variables", "Values for {{name}}", createKeyValueInput("agent variable")),
      "Expected",
      defineField("expect.contains", "The answer contains", createLineListInput(), {
        halfWidth: true,
      }),
      defineField("expect.not_contains", "It does not contain", createLineListInput(), {
        halfWidth: true,
      }),
      defineField("expect.equals", "It equals", createTextArea("", 1), { halfWidth: true }),
      defineField("expect.matches", "It matches the regex", createTextInput(), { halfWidth: true }),
      defineField("expect.tools_called", "Tools that are called", expectedCallsInput),
      defineField(
        "expect.tools_not_called",
        "Tools that are not called",
        createLineListInput("api__refund"),
        {
          help: "One full tool name on each line.",
        },
      ),
    ],
  };
}

export function renderScenarioPage(_, suiteId, id) {
  return renderEditorPage(createScenarioResource(suiteId), id);
}
