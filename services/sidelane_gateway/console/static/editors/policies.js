// The editor for policies, and the test of a sample call against them.

import {
  createCheckbox,
  createCodeInput,
  createJsonInput,
  createLineListInput,
  createSelect,
  createTextArea,
  createTextInput,
} from "../inputs/basic.js";
import { createToolNameInput } from "../inputs/declaration_inputs.js";
import { defineField, renderForm } from "../inputs/group.js";
import { createMergedValuesInput } from "../inputs/stored_values.js";
import { encodePath, postJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { omitNulls } from "../lib/json.js";
import {
  renderAlert,
  renderButton,
  renderCard,
  renderChips,
  renderLink,
  renderTable,
} from "../ui/components.js";
import { showDialog } from "../ui/dialogs.js";
import { createNameField } from "./common.js";
import { renderRecordList } from "./editor.js";

const EFFECTS = {
  deny: "Deny the call",
  require_approval: "Require approval",
  mark_untrusted: "Mark the result as untrusted",
};
const APPROVERS = { reviewer: "A reviewer", caller: "The application's own user" };
const DECISION_ALERTS = {
  allow: ["success", "The call is allowed."],
  require_approval: ["warning", "The call is held for approval."],
  deny: ["danger", "The call is denied."],
};
const FOR_APPROVAL = {
  halfWidth: true,
  isVisible: (getFieldValue) => getFieldValue("effect") === "require_approval",
};

const SAMPLE_CALL_FIELDS = [
  defineField("tool", "Tool", createToolNameInput(), { halfWidth: true }),
  defineField("key", "Calling key", createTextInput("Yours"), { halfWidth: true }),
  defineField("arguments", "Arguments", createJsonInput("{}", 2)),
  defineField("tool_variables", "Call variables", createMergedValuesInput),
  defineField("conversation.untrusted", "The conversation is untrusted", createCheckbox()),
];

/** @type {import("./editor.js").Resource} */
export const policyResource = {
  url: "/policies",
  title: "Policies",
  itemName: "policy",
  icon: "shield",
  subtitle: "Rules that deny a tool call, hold it for approval, or mark its result as untrusted.",
  emptyHint: "Hold large refunds for approval, or deny a tool to some callers.",
  deleteWarning: "The calls that it denies or holds will run.",
  columns: {
    Effect: (row) => EFFECTS[row.effect],
    Tools: (row) => renderChips(row.tools),
    Condition: (row) =>
      row.when === "true" ? "Always" : createElement("p.truncate", createElement("code", row.when)),
  },
  renderListContent: async () => [
    await renderRecordList(policyResource),
    renderCard("Test a call", renderTestBox()),
  ],
  renderActions: (record) =>
    renderButton("Test a call", () =>
      showDialog("Test a call", (close) =>
        renderTestBox(
          { tool: record.tools.find((glob) => !/[*?[]/.test(glob)) },
          renderButton("Close", () => close()),
        ),
      ),
    ),
  fields: [
    "Calls",
    createNameField("large-refunds"),
    defineField("tools", "Tools", createLineListInput("api__refund"), {
      help: "One name or glob on each line.",
    }),
    defineField("when", "Condition", createCodeInput("arguments.amount > 100", 2), {
      help: "CEL over tool, arguments, variables, caller and conversation. If empty, every call matches. A condition that fails denies the call, so guard an optional field with has().",
    }),
    "Outcome",
    defineField("effect", "Effect", createSelect(EFFECTS)),
    defineField("approver", "Approver", createSelect(APPROVERS), FOR_APPROVAL),
    defineField("notify", "Tool that notifies", createToolNameInput(), FOR_APPROVAL),
    defineField("message", "Message", createTextArea(), {
      help: "The caller or the model reads it.",
    }),
  ],
};

function renderTestBox(values, secondaryActions) {
  const resultNode = createElement(".stack", { "aria-live": "polite" });
  const submit = async (sampleCall) => {
    setChildren(resultNode);
    setChildren(
      resultNode,
      renderDecision(await postJson("/policies/test", omitNulls(sampleCall))),
    );
  };
  const fields = SAMPLE_CALL_FIELDS;
  const form = renderForm({ fields, values, submitLabel: "Test", submit, secondaryActions });
  // A decision applies only to the sample that was sent.
  form.addEventListener("input", () => setChildren(resultNode));
  return [
    createElement("p.muted", "It uses the saved policies, and runs nothing."),
    form,
    resultNode,
  ];
}

function renderDecision({ decision, matches }) {
  const columns = {
    Policy: (match) => renderLink(encodePath`#/policies/${match.name}`, match.name, ".name"),
    Tool: (match) => createElement("code", match.tool),
    Effect: (match) => (match.error ? EFFECTS.deny : EFFECTS[match.effect]),
    Message: (match) => (match.error ? `The condition failed: ${match.error}` : match.message),
  };
  const [variant, text] = DECISION_ALERTS[decision];
  return [
    renderAlert(variant, text),
    matches.length ? renderTable(columns, matches) : createElement("p.muted", "No policy matches."),
  ];
}
