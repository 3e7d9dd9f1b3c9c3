// The list of background runs, and the page of one run.

import { createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { encodePath, getJson, postJson } from "../lib/api.js";
import { createElement, sleep } from "../lib/dom.js";
import { formatDateTime, formatElapsedTime } from "../lib/format.js";
import { isJsonEqual } from "../lib/json.js";
import { hasPermission, session } from "../lib/session.js";
import {
  renderAlert,
  renderBadge,
  renderButton,
  renderCard,
  renderCodeBlock,
  renderDescriptionList,
  renderEmptyState,
  renderIfPermitted,
  renderLink,
  renderPage,
  renderTable,
} from "../ui/components.js";
import { createFilterSelect, renderFilters } from "../ui/filters.js";
import { createPageFetcher, renderList } from "../ui/list.js";
import { replaceKeepingFocus } from "../ui/refresh.js";
import { renderTraceLink } from "./audit.js";

const ACTIVE_STATUSES = ["queued", "running", "awaiting_approval", "input_required"];
const FILTERS = [
  defineField(
    "status",
    "Status",
    createFilterSelect([...ACTIVE_STATUSES, "completed", "failed", "cancelled"]),
  ),
  defineField("target", "Target", createTextInput("workflow__refund")),
];

export function renderRunList(
  url,
  query,
  emptyState = createElement("p.muted", "It has not run yet."),
) {
  return renderList({
    fetchPage: createPageFetcher(url, query),
    emptyState,
    columns: {
      Target: (run) => renderLink(`#/runs/${run.id}`, getRunTitle(run), ".name"),
      Kind: (run) => run.kind,
      Status: renderRunStatus,
      Created: (run) => createElement("time", formatDateTime(run.created_at)),
      Duration: (run) => formatElapsedTime(run.started_at, run.ended_at),
    },
  });
}

export async function renderRunListPage({ query }) {
  const emptyState = renderEmptyState("pulse", "No runs", "Call a workflow, or make a schedule.");
  const header = { title: "Runs", subtitle: "Background calls, workflows, turns and evaluations." };
  return renderPage(
    header,
    renderFilters("#/runs", FILTERS, query),
    await renderRunList("/runs", query, emptyState),
  );
}

export async function renderRunPage({ signal }, id) {
  const url = encodePath`/runs/${id}`;
  let run = await getJson(url);
  const node = createElement("div", renderRun(run));
  (async () => {
    while (ACTIVE_STATUSES.includes(run.status) && !signal.aborted) {
      await sleep(1000);
      const latestRun = await getJson(url).catch(() => run);
      if (!isJsonEqual(latestRun, run)) replaceKeepingFocus(node, renderRun(latestRun));
      run = latestRun;
    }
  })();
  return node;
}

function renderRun(run) {
  const header = {
    title: getRunTitle(run),
    subtitle: createElement("code", run.id),
    backLink: ["Runs", "#/runs"],
    status: renderRunStatus(run),
    actions:
      ACTIVE_STATUSES.includes(run.status) &&
      (run.key === session.id || hasPermission("manage")) &&
      renderButton("Cancel", () => postJson(`/runs/${run.id}/cancel`)),
  };
  const summary = renderDescriptionList({
    Kind: run.kind,
    Created: formatDateTime(run.created_at),
    Duration: formatElapsedTime(run.started_at, run.ended_at),
    Progress: run.progress && `${run.progress.passed} of ${run.progress.total} passed`,
    Schedule:
      run.schedule &&
      renderIfPermitted("manage", renderLink(`#/schedules/${run.schedule}`, "Open")),
    Trace: renderTraceLink(run.trace_id),
  });
  return renderPage(
    header,
    run.error && renderAlert("danger", `${run.error.message} (${run.error.code})`),
    run.status === "awaiting_approval" && renderApprovalNotice(run),
    renderCard("", summary),
    run.steps && renderCard("Steps", renderStepTable(run.steps)),
    run.kind.startsWith("eval") &&
      run.result &&
      renderCard("Scenarios", renderScenarioTable(run.result.scenarios)),
    run.result !== null && renderResult(run),
  );
}

function getRunTitle(run) {
  return run.suite_name ?? run.target ?? run.id;
}

/** An evaluation is `completed` even if its scenarios fail, so its verdict is shown instead. */
function renderRunStatus(run) {
  const counts = run.kind === "evaluation" && (run.result ?? run.progress);
  if (run.status !== "completed" || !counts) return renderBadge(run.status);
  const verdict = counts.passed === counts.total ? "passed" : "failed";
  return renderBadge(verdict, `${counts.passed} of ${counts.total} passed`);
}

function renderResult({ kind, result }) {
  const answer = kind === "turn" && getFinalText(result.output ?? []);
  const codeBlock = renderCodeBlock(result);
  if (!answer && kind !== "evaluation") return renderCard("Result", codeBlock);
  return [
    answer && renderCard("Answer", renderAnswer(answer)),
    createElement("details", createElement("summary", "The result as JSON"), codeBlock),
  ];
}

function renderAnswer(text) {
  return createElement("p", { style: { whiteSpace: "pre-wrap" } }, text);
}

/** Returns the text of the messages in `output` that follow its last tool call. */
function getFinalText(output) {
  return output
    .slice(output.findLastIndex((item) => item.type === "mcp_call") + 1)
    .filter((item) => item.type === "message")
    .flatMap((item) => item.content.map((part) => part.text ?? part.refusal))
    .join("\n\n");
}

function renderApprovalNotice(run) {
  const links = run.approval_ids.map((id) =>
    renderLink(`#/approvals/${id}`, "Review the call", ".button.small"),
  );
  return renderAlert(
    "warning",
    createElement(
      ".actions",
      "It resumes once a person decides.",
      hasPermission("approve") && links,
    ),
  );
}

function renderStepTable(stepsById) {
  const columns = {
    Step: ([id]) => createElement("code", id),
    Status: ([, step]) => renderBadge(step.status),
    Cause: ([, step]) => step.error && `${step.error.message} (${step.error.code})`,
  };
  return renderTable(columns, Object.entries(stepsById));
}

function renderScenarioTable(scenarios) {
  const columns = {
    Scenario: (scenario) => scenario.name,
    Verdict: (scenario) => renderBadge(scenario.passed ? "passed" : "failed"),
    Reason: (scenario) => scenario.reason,
    Answer: (scenario) => renderAnswer(scenario.output),
  };
  return renderTable(columns, scenarios);
}
