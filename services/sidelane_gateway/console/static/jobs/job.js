// The job page, which polls for new output while the job is active.

import { showDecision } from "../approvals/call.js";
import { renderCustomer } from "../approvals/customer.js";
import { getExactJson, renderExactText } from "../approvals/exact_text.js";
import { createToolVariablesInput, renderPayload } from "../forms/approval.js";
import {
  callFormTool,
  deleteResource,
  encodePath,
  getJson,
  postJson,
  sendRequest,
} from "../lib/api.js";
import { createElement, sleep } from "../lib/dom.js";
import { formatDateTime, formatDuration } from "../lib/format.js";
import { navigateTo } from "../lib/router.js";
import {
  renderAlert,
  renderButton,
  renderCard,
  renderDescriptionList,
  renderEmptyState,
  renderLink,
  renderPage,
  renderTable,
} from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import { replaceKeepingFocus } from "../ui/refresh.js";
import { callFormToolIdempotent } from "./idempotency.js";
import { hasOtherRequester, JOB_COLUMNS, renderJobStatus } from "./job_list.js";

const ACTIVE_STATUSES = ["running", "approve"];
// Limits the DOM size. The download contains the full output.
const MAX_OUTPUT_CHUNKS = 2000;

export async function renderJobPage({ signal }, id) {
  const url = encodePath`/api/v2/job/${id}`;
  let job = await getExactJson(url, { tail: 5000 });
  const output = createElement(
    "pre.code.terminal",
    { tabindex: 0, role: "group", "aria-label": "Output" },
    job.output,
  );
  const isTruncated = job.outputTruncated;
  const node = createElement("div");
  const renderContent = () => {
    replaceKeepingFocus(
      node,
      renderJob(job, url, [
        output,
        isTruncated && createElement("p.muted", "This is the end. Download it for the rest."),
      ]),
    );
    output.scrollTop = output.scrollHeight;
  };

  async function pollOutput(offset) {
    while (!signal.aborted) {
      let hasMore = false;
      try {
        const chunk = await getJson(`${url}/output`, { offset });
        appendOutput(output, chunk.output);
        ({ offset, more: hasMore } = chunk);
        if (chunk.status !== job.status || chunk.step !== job.step) {
          job = await getExactJson(url, { tail: 1 });
          renderContent();
        }
        if (chunk.done && job.status === chunk.status) return;
      } catch (error) {
        if (error.status === 403 || error.status === 404)
          return replaceKeepingFocus(node, renderLostAccess(job, error));
      }
      if (!hasMore) await sleep(700);
    }
  }

  renderContent();
  if (ACTIVE_STATUSES.includes(job.status)) pollOutput(job.outputOffset);
  return node;
}

/** An approver can read a job only while it is pending, unless they decided it. */
function renderLostAccess(job, error) {
  const wasDecided = error.status === 403 && job.may_decide;
  return renderPage(
    { title: `#${job.id} ${job.form}`, backLink: ["Approvals", "#/approvals"] },
    wasDecided
      ? renderEmptyState(
          "check",
          "This job no longer waits for you",
          "Someone else decided it, or it was aborted.",
        )
      : renderEmptyState("close", "This job cannot be shown", error.message),
  );
}

function appendOutput(output, text) {
  if (!text) return;
  const isScrolledToBottom = output.scrollTop + output.clientHeight >= output.scrollHeight - 20;
  output.append(text);
  if (output.childNodes.length > MAX_OUTPUT_CHUNKS) output.firstChild.remove();
  if (isScrolledToBottom) output.scrollTop = output.scrollHeight;
}

function renderJob(job, url, output) {
  // `ansibleforms_user` is omitted: it is large, and the summary already shows the user.
  const { ansibleforms_user, ...extravars } = job.extravars ?? {};
  const header = {
    title: `#${job.id} ${job.form}`,
    status: renderJobStatus(job.status),
    backLink: job.parent_id
      ? [`Job ${job.parent_id}`, `#/jobs/${job.parent_id}`]
      : ["Jobs", "#/jobs"],
    actions: [renderJobActions(job, url), renderButton("Download", () => downloadOutput(job, url))],
  };
  const summary = renderDescriptionList({
    User: job.user,
    "Requested by": hasOtherRequester(job) && job.requested_by.join(", "),
    "Run now by": job.triggered_by,
    Target: job.target,
    Step: job.step,
    Started: formatDateTime(job.start),
    Duration: formatDuration(job.duration_ms),
    "Relaunch of":
      job.relaunch_of && renderLink(`#/jobs/${job.relaunch_of}`, `#${job.relaunch_of}`),
  });
  const payload = renderPayload({ modeledExtravars: extravars, credentials: job.credentials });
  const isPending = job.status === "approve";
  return renderPage(
    header,
    job.message && job.status !== "success" && renderAlert("warning", job.message),
    renderCard("", summary),
    isPending && renderApprovalCard(job, url, payload),
    job.subjobs.length > 0 && renderCard("Steps", renderTable(JOB_COLUMNS, job.subjobs)),
    renderCard("Output", output),
    !isPending && renderCard("Payload", payload),
  );
}

function renderJobActions(job, url) {
  const abortJob = async () => {
    if (
      await confirmAction(
        `Abort job ${job.id}?`,
        "What it has done so far stays done.",
        "Abort the job",
      )
    )
      await postJson(`${url}/abort`);
  };
  const deleteJob = async () => {
    if (
      !(await confirmAction(`Delete job ${job.id}?`, "Its output goes with it.", "Delete the job"))
    )
      return;
    await deleteResource(url);
    navigateTo("#/jobs");
  };
  return [
    job.may_abort && renderButton("Abort", abortJob),
    job.may_relaunch && renderButton("Relaunch", () => relaunchJob(job)),
    job.may_relaunch_with_changes &&
      renderLink(
        encodePath`#/forms/${job.form}?relaunch=${job.id}`,
        "Relaunch with changes",
        ".button",
      ),
    job.may_delete && renderButton("Delete", deleteJob),
  ];
}

function renderApprovalCard(job, url, payload) {
  const createDecisionHandler = (decision) => () =>
    postJson(`${url}/${decision}`, { approval_index: job.approval_index }).then(showDecision);
  const customer = renderCustomer(job.end_user, job.variables);
  const card = renderCard(
    renderExactText(job.approval.title || "This job waits for approval"),
    createElement("p.pre-wrap", renderExactText(job.approval.message)),
    customer && [createElement("h2", "For"), customer],
    createElement("h2", "Payload"),
    payload,
    job.may_decide
      ? createElement(
          ".actions.decision",
          renderButton("Approve", createDecisionHandler("approve"), ".primary"),
          renderButton("Reject", createDecisionHandler("reject")),
        )
      : createElement(
          "p.muted",
          `Another user decides, with the role ${[...job.approval.roles, "admin"].join(" or ")}.`,
        ),
  );
  card.classList.add("review");
  // After a refresh, the focus must not be on the button of a later approval.
  card.dataset.key = job.approval_index;
  return card;
}

async function relaunchJob({ id, form }) {
  const variablesInput = createToolVariablesInput(await callFormTool("get_form", { name: form }));
  if (
    variablesInput.node &&
    !(await confirmAction("Send its values again", variablesInput.node, "Go on", ".primary"))
  )
    return;
  const request = { id, tool_variables: variablesInput.read() };
  const preview = await callFormTool("relaunch_job", { ...request, preview: true });
  if (!(await confirmAction(`Relaunch job ${id}?`, renderPayload(preview), "Launch", ".primary")))
    return;
  const job = await callFormToolIdempotent("relaunch_job", {
    ...request,
    expectedPayloadHash: preview.payloadHash,
  });
  navigateTo(`#/jobs/${job.id}`);
}

async function downloadOutput(job, url) {
  const href = URL.createObjectURL(await (await sendRequest("GET", `${url}/download`)).blob());
  createElement("a", { href, download: `job-${job.id}.log` }).click();
  URL.revokeObjectURL(href);
}
