// The audit log.

import { createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { appendQuery } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import {
  renderBadge,
  renderButton,
  renderCodeBlock,
  renderEmptyState,
  renderLink,
  renderPage,
} from "../ui/components.js";
import { showDialog } from "../ui/dialogs.js";
import { renderFilters } from "../ui/filters.js";
import { createPageFetcher, renderList } from "../ui/list.js";
import { EVENT_FILTERS, renderFilterError, SHORT_TRACE_ID_LENGTH } from "./event_filters.js";

const FILTERS = [defineField("type", "Event", createTextInput("tool.called")), ...EVENT_FILTERS];

/**
 * Returns the name of the record, tool, agent or other resource that the audit `entry` refers to.
 */
export function getEventSubject(entry) {
  const changeSummary = entry.collection && `${entry.action} ${entry.collection}/${entry.name}`;
  return (
    changeSummary ??
    entry.tool ??
    entry.agent ??
    entry.model ??
    entry.form ??
    entry.target ??
    entry.owner ??
    entry.method
  );
}

export function renderOutcome(entry) {
  const outcome = entry.outcome ?? entry.status;
  return renderBadge(outcome, entry.error ?? outcome);
}

export function renderTraceLink(id) {
  return (
    id && renderLink(`#/traces/${id}`, createElement("code", id.slice(0, SHORT_TRACE_ID_LENGTH)))
  );
}

/** An id starts with its creation time, so only its end distinguishes it. */
function renderKeyLink(id) {
  return renderLink(
    appendQuery("#/audit", { key: id }),
    createElement("code.truncate", { title: id }, id.replace(/_\w+(\w{6})$/, "_…$1")),
  );
}

export async function renderAuditPage({ query }) {
  const entryList = await renderList({
    fetchPage: createPageFetcher("/audit", query),
    emptyState: renderEmptyState("list", "No events", "Widen the filters, or call a tool."),
    columns: {
      Time: (entry) => createElement("time", formatDateTime(entry.time)),
      Event: (entry) => renderButton(entry.type, () => showEntryDialog(entry), ".text"),
      About: (entry) => createElement("code.wrap", getEventSubject(entry)),
      By: (entry) => entry.key && renderKeyLink(entry.key),
      Outcome: renderOutcome,
      Trace: (entry) => renderTraceLink(entry.trace_id),
    },
  }).catch(renderFilterError);
  const subtitle = "What happened, by name. It holds no value, argument or result.";
  return renderPage(
    { title: "Audit", subtitle },
    renderFilters("#/audit", FILTERS, query),
    entryList,
  );
}

function showEntryDialog(entry) {
  return showDialog(entry.type, (close) => [
    renderCodeBlock(entry),
    createElement(
      ".actions.align-end",
      renderButton("Close", () => close()),
    ),
  ]);
}
