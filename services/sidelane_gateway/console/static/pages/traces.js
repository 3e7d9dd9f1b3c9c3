// Recent traces, and one trace as a waterfall.

import { appendQuery, encodePath, getJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime, formatDuration } from "../lib/format.js";
import {
  renderBadge,
  renderCard,
  renderChips,
  renderDescriptionList,
  renderEmptyState,
  renderIfPermitted,
  renderLink,
  renderPage,
} from "../ui/components.js";
import { renderFilters } from "../ui/filters.js";
import { createPageFetcher, renderList } from "../ui/list.js";
import { renderRefreshing } from "../ui/refresh.js";
import { getEventSubject, renderOutcome, renderTraceLink } from "./audit.js";
import { EVENT_FILTERS, renderFilterError } from "./event_filters.js";

// The list with the filters that it last had.
let listHref = "#/traces";

export async function renderTraceListPage({ query }) {
  listHref = appendQuery("#/traces", query);
  const [title, hint] = Object.keys(query).length
    ? ["No trace matches", "One call of a trace must match all of the filters."]
    : ["No traces", "Every response has x-trace-id. Call a tool to get one."];
  const traceList = await renderList({
    fetchPage: createPageFetcher("/traces", query),
    emptyState: renderEmptyState("trace", title, hint),
    columns: {
      Trace: (trace) => renderTraceLink(trace.trace_id),
      Time: (trace) => createElement("time", formatDateTime(trace.time)),
      Request: (trace) => createElement("code.truncate", trace.name ?? trace.type),
      "Entry point": (trace) => trace.entrance,
      Outcome: (trace) =>
        trace.type === "run.queued" ? renderBadge("running", "in progress") : renderOutcome(trace),
      "Tool calls": ({ call_count: callCount, failure_count: failureCount }) =>
        failureCount ? `${callCount} (${failureCount} failed)` : callCount,
      Duration: (trace) => formatDuration(trace.duration_ms),
    },
  }).catch(renderFilterError);
  return renderPage(
    { title: "Traces", subtitle: "Each request. The filters also match the calls that it made." },
    renderFilters("#/traces", EVENT_FILTERS, query),
    traceList,
  );
}

export async function renderTracePage(_, id) {
  const fetchData = () => getJson(encodePath`/traces/${id}`);
  const data = await fetchData();
  const header = {
    title: "Trace",
    subtitle: createElement("code", data.trace_id),
    backLink: renderIfPermitted("read", ["Traces", listHref]),
  };
  return renderPage(header, await renderRefreshing({ fetchData, render: renderTrace, data }));
}

function renderTrace(trace) {
  const entries = [trace.tool_calls, trace.model_calls, trace.refusals, trace.events].flat();
  const spans = entries.map(toSpan).toSorted((left, right) => getSortKey(left) - getSortKey(right));
  const start = Math.min(...spans.map((span) => span.start));
  const totalDuration = Math.max(...spans.map((span) => span.end)) - start;
  const runId = spans.find((span) => span.run)?.run;
  const summary = renderDescriptionList({
    Started: formatDateTime(start),
    Duration: formatDuration(totalDuration),
    "Tool calls": trace.tool_calls.length,
    "Model calls": trace.model_calls.length,
    "Ignored names": renderChips(trace.interpretation.tool_variables_ignored, "None"),
    Run: renderRunLink(runId),
  });
  const rows = spans.map((span) => renderSpanRow(span, start, totalDuration || 1));
  return [renderCard("", summary), renderCard("Waterfall", createElement(".waterfall", rows))];
}

function renderRunLink(id) {
  return id && renderLink(`#/runs/${id}`, createElement("code", id));
}

function renderSpanDetails(span) {
  const renderCode = (text) => text && createElement("code", text);
  const renderFilterLink = (name) => {
    const text = renderCode(span[name]);
    const href = appendQuery("#/traces", { [name]: span[name] });
    return text && (renderIfPermitted("read", renderLink(href, text.cloneNode(true))) || text);
  };
  const isVariableMissing = span.error === "variable_missing";
  return renderDescriptionList({
    Ended: formatDateTime(span.end),
    "Key or user": renderFilterLink("key"),
    "End user": renderFilterLink("end_user"),
    "Entry point": span.entrance,
    Version: span.version,
    "Tools behind the alias": span.delegates && renderChips(span.delegates),
    Step: renderCode(span.step),
    Run: renderRunLink(span.run),
    Approval:
      span.approval &&
      renderIfPermitted(
        "approve",
        renderLink(`#/approvals/${span.approval}`, renderCode(span.approval)),
      ),
    Error: renderCode(span.error),
    [isVariableMissing ? "Missing variable" : "Field"]: renderCode(
      isVariableMissing ? span.field?.split(".").at(-1) : span.field,
    ),
  });
}

/** `entry.time` is the end of the span. It has microseconds, which `Date` would truncate. */
function toSpan(entry) {
  const end = Date.parse(`${entry.time.slice(0, 19)}Z`) + 1000 * parseFloat(entry.time.slice(19));
  return { ...entry, start: end - (entry.duration_ms ?? 0), end };
}

/** Start times are approximate, so of two spans that start together the longer sorts first. */
function getSortKey({ start, end }) {
  return start - Math.min(10, (end - start) / 2);
}

function renderSpanRow(span, start, totalDuration) {
  const toPercentage = (time) => `${(100 * time) / totalDuration}%`;
  const style = {
    left: toPercentage(span.start - start),
    width: toPercentage(span.end - span.start),
  };
  const kind = span.outcome && span.outcome !== "ok" ? "failed" : span.type.split(".")[0];
  const tokens =
    "input_tokens" in span && `${span.input_tokens} tokens in, ${span.output_tokens} out`;
  const summary = createElement(
    "summary.trace-span",
    createElement(
      "div",
      createElement("code.name", getEventSubject(span) ?? span.type),
      span.step && createElement("span.muted", ` step ${span.step}`),
      createElement(
        ".actions",
        createElement("span.muted", span.type, tokens && `, ${tokens}`),
        renderChips(span.tool_variables),
        (span.error || span.status) && renderOutcome(span),
      ),
    ),
    createElement(".track", createElement(`i.${kind}`, { style })),
    createElement("span.muted", formatDuration(span.duration_ms)),
  );
  return createElement("details", { "data-key": span.event_id }, summary, renderSpanDetails(span));
}
