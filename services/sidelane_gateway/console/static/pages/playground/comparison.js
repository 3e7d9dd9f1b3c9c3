// Compares what the application sent, what the model saw and what each tool received.

import { encodePath, getJson } from "../../lib/api.js";
import { createElement } from "../../lib/dom.js";
import { formatDuration } from "../../lib/format.js";
import { formatJson, parseJson } from "../../lib/json.js";
import { hasPermission } from "../../lib/session.js";
import {
  renderAlert,
  renderBadge,
  renderCard,
  renderChips,
  renderCodeBlock,
  renderDescriptionList,
  renderIfPermitted,
  renderLink,
} from "../../ui/components.js";
import { renderRefreshing } from "../../ui/refresh.js";
import { renderOutcome, renderTraceLink } from "../audit.js";

const APPROVAL_ALERTS = {
  pending: ["warning", "This call awaits approval by another person. Send it again after that."],
  approved: ["success", "This call was approved. Send it again, unchanged, to run it."],
  rejected: ["danger", "This call was rejected."],
  used: ["info", "This call was approved, and has run."],
  expired: ["warning", "The approval has expired. Send the call again to request another."],
};

/**
 * @param {object} options
 * @param {any} options.body The request, with `tool_variables`.
 * @param {any} options.userInput The values of the fields from `createVariableFields`.
 * @param {any} options.variableSchema
 * @param {unknown} options.transcript
 * @param {string} options.traceId
 */
export async function renderComparison({ body, userInput, variableSchema, transcript, traceId }) {
  const trace = await getJson(`/traces/${traceId}`).catch(() => null);
  // A value is masked unless its variable is declared as non-secret.
  const isPlain = (name) =>
    !(name in userInput.others) && !variableSchema.properties[name]["x-secret"];
  const maskedEntries = Object.entries(body.tool_variables).map(([name, value]) => [
    name,
    isPlain(name) ? value : "••••••••",
  ]);
  const decidedIds = trace?.events
    .filter((event) => event.type === "approval.decided")
    .map((event) => event.approval);
  const approvalIds = (trace?.events ?? [])
    .filter((event) => event.type === "approval.requested" && event.approver === "reviewer")
    .map((event) => event.approval)
    .filter((id) => !decidedIds.includes(id));
  return [
    await Promise.all(approvalIds.map(renderApprovalStatus)),
    createElement(
      ".three-columns",
      renderCard(
        "The application sent",
        renderCodeBlock({ ...body, tool_variables: Object.fromEntries(maskedEntries) }),
      ),
      renderCard("The model saw", transcript),
      renderCard(
        "Each tool got",
        trace
          ? renderReceivedVariables(trace)
          : createElement("p.muted", "The trace is not there yet."),
        renderDescriptionList({ Trace: renderTraceLink(traceId) }),
      ),
    ),
  ];
}

/** Only a user who may review approvals can follow the status of the approval `id`. */
export function renderApprovalStatus(id) {
  const render = ({ status, reason }) => {
    const [variant, text] = APPROVAL_ALERTS[status];
    const link = renderLink(`#/approvals/${id}`, "Open the approval");
    link.target = "_blank";
    return renderAlert(
      variant,
      createElement("p", text, reason && ` Reason: ${reason}`),
      createElement(".actions", createElement("code", id), renderIfPermitted("approve", link)),
    );
  };
  const data = { status: "pending", reason: null };
  if (!hasPermission("approve")) return render(data);
  const fetchData = async () => {
    const { status, reason } = await getJson(encodePath`/approvals/${id}`);
    return { status, reason };
  };
  return renderRefreshing({ fetchData, render, data, getDelay: () => 2000 });
}

/**
 * The result is `content`, a list of MCP content blocks, or else the text `output` or `error`.
 * @param {{ name: string, arguments: string, content?: any[], output?: string, error?: any }} call
 */
export function renderToolCall({ name, arguments: args, content, output, error }) {
  return createElement(
    ".stack.compact",
    createElement(
      ".actions",
      createElement("code.name", name),
      renderBadge(error ? "error" : "ok"),
    ),
    renderText(args),
    createElement("span.muted", "Result"),
    content ? content.map(renderContentBlock) : renderText(output ?? error),
  );
}

export function renderContentBlock(block) {
  const { uri, text, mimeType = "", data, blob = data } = block.resource ?? block;
  const caption = uri && createElement("code", uri);
  if (typeof text === "string") return [caption, renderText(text)];
  if (!blob) return caption;
  return [
    caption,
    /^image\/[\w.+-]+$/.test(mimeType)
      ? createElement("img.result-image", { src: `data:${mimeType};base64,${blob}`, alt: mimeType })
      : createElement("p.muted", `Binary data (${mimeType || block.type})`),
  ];
}

function renderText(text) {
  try {
    return renderCodeBlock(formatJson(parseJson(text)));
  } catch {
    return renderCodeBlock(text);
  }
}

function renderReceivedVariables(trace) {
  const renderCall = (call) =>
    createElement(
      ".stack.compact",
      createElement(
        ".actions",
        createElement("code.name", call.tool),
        renderOutcome(call),
        createElement("span.muted", formatDuration(call.duration_ms)),
      ),
      renderChips(call.tool_variables, "No variables"),
    );
  return [
    trace.tool_calls.length
      ? trace.tool_calls.map(renderCall)
      : createElement("p.muted", "No tool was called."),
    renderDescriptionList({
      "Ignored names": renderChips(trace.interpretation.tool_variables_ignored, "None"),
    }),
  ];
}
