// The fields of `policy`, which keys and issuers share.

import { createLineListInput, createNumberInput, createSelect } from "../inputs/basic.js";
import { createFieldGroup, defineField } from "../inputs/group.js";
import { createElement } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";

const LIMIT_LABELS = {
  requests_per_minute: "Requests a minute",
  calls_per_day: "Tool calls a day",
  tokens_per_day: "Tokens a day",
};

/** `defaultModelsLabel` describes a null `policy.models`. */
export const createPermissionFields = (defaultModelsLabel) => [
  defineField("policy.tools", "Tools that it may call", createGlobsInput("api__*"), {
    help: "One name or glob on each line.",
  }),
  defineField("policy.models", "Models that it may use", createModelsInput(defaultModelsLabel)),
];

export const createBudgetFields = () => [
  "Budgets",
  ...createLimitFields("policy.", ""),
  defineField("policy.per_end_user", "For each end user", createEndUserLimitsInput),
];

export function renderBudgetSummary({ policy }) {
  const describeLimits = (limits, suffix) =>
    Object.entries(LIMIT_LABELS)
      .filter(([name]) => limits?.[name])
      .map(([name, label]) => `${formatNumber(limits[name])} ${label.toLowerCase()}${suffix}`);
  const lines = [
    ...describeLimits(policy, ""),
    ...describeLimits(policy.per_end_user, " per end user"),
  ];
  if (!lines.length) return createElement("span.muted", "No limit");
  return createElement(
    "div",
    lines.map((line) => createElement("p", line)),
  );
}

function createEndUserLimitsInput(limits) {
  const group = createFieldGroup(createLimitFields("", " per end user"))(limits);
  return {
    ...group,
    read: () =>
      Object.values(group.read()).every((limit) => limit === null) ? null : group.read(),
  };
}

function createLimitFields(pathPrefix, labelSuffix) {
  return Object.entries(LIMIT_LABELS).map(([name, label]) =>
    defineField(pathPrefix + name, label + labelSuffix, createNumberInput("No limit"), {
      halfWidth: true,
      help: name === "calls_per_day" ? "A day ends at 00:00 UTC." : undefined,
    }),
  );
}

const createModelsInput = (defaultLabel) => (globs) => {
  const modes = { default: defaultLabel, listed: "Only those listed" };
  const { node, read } = createFieldGroup([
    defineField("mode", "Model access", createSelect(modes)),
    defineField("globs", "Model names", createGlobsInput("main"), {
      help: "One name or glob on each line. An agent's model must be listed too.",
      isVisible: (getFieldValue) => getFieldValue("mode") === "listed",
    }),
  ])({ mode: globs ? "listed" : "default", globs });
  // A form omits a nested null, and the API keeps `policy.models` when it is omitted.
  return { node, read: () => read().globs ?? JSON.rawJSON("null") };
};

/** An empty input reads as `[]`. If the list were omitted, the API would allow every tool. */
const createGlobsInput = (placeholder) => (value) => {
  const { node, read } = createLineListInput(placeholder)(value);
  return { node, read: () => read() ?? [] };
};
