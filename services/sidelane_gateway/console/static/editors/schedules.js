// The editor for schedules of tool calls, workflows and turns.

import { createAgentInput } from "../inputs/agent_input.js";
import {
  createCheckbox,
  createDateTimeInput,
  createJsonInput,
  createSelect,
  createTextArea,
  createTextInput,
} from "../inputs/basic.js";
import { createNameInput, createToolNameInput } from "../inputs/declaration_inputs.js";
import { createFieldGroup, defineField } from "../inputs/group.js";
import { createValuesInput } from "../inputs/stored_values.js";
import { getJson, patchJson, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { isJsonEqual, omitNulls } from "../lib/json.js";
import { navigateTo, reloadRoute } from "../lib/router.js";
import { renderRunList } from "../pages/runs.js";
import {
  renderBadge,
  renderButton,
  renderCard,
  renderDescriptionList,
  showToast,
} from "../ui/components.js";
import { confirmAction, confirmDiscardEdits } from "../ui/dialogs.js";
import { renderIcon } from "../ui/icons.js";
import { renderRefreshing } from "../ui/refresh.js";
import { createDescriptionField, createNameField } from "./common.js";

const REQUEST_KINDS = {
  tool: "A tool",
  workflow: "A workflow",
  agent: "An agent",
  other: "A request in JSON",
};

const showForKind = (kind) => ({ isVisible: (getFieldValue) => getFieldValue("kind") === kind });

const createRequestGroup = createFieldGroup([
  defineField("kind", "Kind", createSelect(REQUEST_KINDS)),
  defineField("tool.tool", "Tool", createToolNameInput(), showForKind("tool")),
  defineField("tool.arguments", "Arguments", createJsonInput("{}", 2), showForKind("tool")),
  defineField(
    "workflow.workflow",
    "Workflow",
    createNameInput("/workflows"),
    showForKind("workflow"),
  ),
  defineField("workflow.input", "Input", createJsonInput("{}", 2), showForKind("workflow")),
  defineField("agent.agent.name", "Agent", createAgentInput(), showForKind("agent")),
  defineField("agent.input", "Message", createTextArea(), showForKind("agent")),
  defineField(
    "other",
    "Request",
    createJsonInput('{"model": "main", "input": "..."}', 5),
    showForKind("other"),
  ),
  defineField("values", "Call variables", createValuesInput, {
    help: "They are stored encrypted.",
  }),
]);

function getRequestKind(request) {
  const explicitKind = ["tool", "workflow"].find((kind) => kind in request);
  const { agent, input, ...rest } = request;
  const isPlainTurn = isJsonEqual(Object.keys(agent ?? {}), ["name"]) && typeof input === "string";
  return explicitKind ?? (isPlainTurn && isJsonEqual(rest, {}) ? "agent" : "other");
}

function createRequestInput(value = { tool: null }, { tool_variable_secrets: secrets = {} }) {
  const { tool_variables, variables, ...body } = value;
  const kind = getRequestKind(body);
  const inputs = createRequestGroup({
    kind,
    [kind]: body,
    values: { plain: { ...tool_variables, ...variables }, secrets },
  });
  const read = () => {
    const userInput = inputs.read();
    // The API retains an omitted secret and deletes one that is null.
    const removals = Object.fromEntries(Object.keys(secrets).map((name) => [name, null]));
    const variablesKey = userInput.kind === "workflow" ? "variables" : "tool_variables";
    return {
      request: {
        ...omitNulls(userInput[userInput.kind] ?? {}),
        [variablesKey]: userInput.values.plain,
      },
      tool_variable_secrets: { ...removals, ...userInput.values.secrets },
    };
  };
  const findEntry = (path) =>
    /^(tool_)?variables\b/.test(path)
      ? inputs.findEntry("values")
      : Object.keys(REQUEST_KINDS)
          .map((name) => inputs.findEntry(`${name}.${path}`))
          .find(Boolean);
  return { node: inputs.node, read, findEntry };
}

export function validateRunAt(runAt, { cron }) {
  if (runAt && cron) throw new Error("A schedule has a cron or one time. Clear one of the two.");
}

function describeOwner({ runs_as: owner }) {
  if (owner.type === "key") return owner.exists ? `Key ${owner.name}` : "A revoked key";
  return owner.exists ? `User ${owner.name}` : `Deleted user ${owner.name}`;
}

/** Saving `request` makes the caller the owner. The stored secrets are kept. */
async function takeOverSchedule(record) {
  if (!(await confirmDiscardEdits())) return;
  const confirmationText =
    "Its runs will use your permissions. Its request and its secrets stay as saved.";
  if (
    !(await confirmAction(`Take over ${record.name}?`, confirmationText, "Take over", ".primary"))
  )
    return;
  await patchJson(`/schedules/${record.id}`, { request: record.request }, record.version);
  showToast("It now runs with your permissions.");
  reloadRoute();
}

const renderStateBadge = (row) =>
  renderBadge(!row.enabled ? "paused" : row.next_run_at ? "active" : "done");

const renderScheduleState = (schedule) =>
  renderDescriptionList({
    State: renderStateBadge(schedule),
    "Next run": formatDateTime(schedule.next_run_at),
    "Runs as": describeOwner(schedule),
  });

/** @type {import("./editor.js").Resource} */
export const scheduleResource = {
  url: "/schedules",
  title: "Schedules",
  itemName: "schedule",
  icon: "clock",
  subtitle: "Tools, workflows and agents that run at set times.",
  emptyHint: "Run something every morning, or once next week, with values that are kept encrypted.",
  defaults: { enabled: true, timezone: Intl.DateTimeFormat().resolvedOptions().timeZone },
  columns: {
    When: (row) => (row.cron ? createElement("code", row.cron) : "Once"),
    State: renderStateBadge,
    "Runs as": describeOwner,
    "Next run": (row) => createElement("time", formatDateTime(row.next_run_at)),
  },
  renderActions: (record) => [
    renderButton([renderIcon("play"), "Run now"], async () => {
      if (!(await confirmDiscardEdits())) return;
      navigateTo(`#/runs/${(await postJson(`/schedules/${record.id}/runs`)).id}`);
    }),
    renderButton("Take over", () => takeOverSchedule(record)),
  ],
  renderDetails: async (record) =>
    renderCard(
      "Runs",
      await renderRefreshing({
        data: record,
        fetchData: () => getJson(`/schedules/${record.id}`),
        render: renderScheduleState,
      }),
      createElement(".scrollable", await renderRunList(`/schedules/${record.id}/runs`)),
    ),
  fields: [
    "General",
    createNameField("open-orders"),
    createDescriptionField(),
    "When",
    defineField("cron", "Cron", createTextInput("30 7 * * 1-5"), { halfWidth: true }),
    defineField("timezone", "Time zone", createTextInput("UTC"), { halfWidth: true }),
    defineField("run_at", "Or once, at", createDateTimeInput(), { validate: validateRunAt }),
    defineField("enabled", "Enabled", createCheckbox(), { halfWidth: true }),
    defineField("allow_overlap", "A run may start while another is going", createCheckbox(), {
      halfWidth: true,
    }),
    "What",
    defineField("request", "", createRequestInput, {
      help: "Changing the request makes the schedule run with your permissions.",
      spread: true,
    }),
  ],
};
