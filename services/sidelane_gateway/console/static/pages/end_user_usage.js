// Usage for each end user, the busiest first.

import { appendQuery } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { renderEmptyState, renderLink, renderPage, renderTabs } from "../ui/components.js";
import { renderFilters } from "../ui/filters.js";
import { createPageFetcher, renderList } from "../ui/list.js";
import { END_USER_FILTERS, renderFilterError } from "./event_filters.js";

const DAY_MILLISECONDS = 86_400_000;
const RANGES = {
  day: { label: "Today", dayCount: 1 },
  week: { label: "7 days", dayCount: 7 },
  month: { label: "30 days", dayCount: 30 },
};

export async function renderEndUserUsagePage({ query }) {
  const { range: rangeName, ...filters } = query;
  const range = RANGES[rangeName] ?? RANGES.week;
  const firstDay = Math.floor(Date.now() / DAY_MILLISECONDS) + 1 - range.dayCount;
  const since = new Date(firstDay * DAY_MILLISECONDS).toISOString();
  const usageList = await renderList({
    fetchPage: createPageFetcher("/usage", { ...filters, since, by: "end_user", order: "calls" }),
    emptyState: renderEmptyState(
      "user",
      "No usage in this period",
      "A call counts here if it has an end user's token, or the header Sidelane-End-User.",
    ),
    columns: {
      "End user": ({ end_user }) =>
        renderLink(appendQuery("#/traces", { end_user, since }), createElement("code", end_user)),
      "Tool calls": (row) => formatNumber(row.calls),
      Errors: (row) => formatNumber(row.errors),
      Refused: (row) => formatNumber(row.refusals),
      "Model calls": (row) => formatNumber(row.model_calls),
      "Model tokens": (row) => formatNumber(row.input_tokens + row.output_tokens),
    },
  }).catch(renderFilterError);
  const rangeTabs = Object.entries(RANGES).map(([name, candidate]) => [
    candidate.label,
    appendQuery("#/usage", { ...filters, range: name }),
    candidate === range,
  ]);
  return renderPage(
    {
      title: "Usage by end user",
      subtitle: "Days are in UTC. Only digests are stored: filter by an id to find its digest.",
      actions: renderTabs(rangeTabs),
    },
    renderFilters("#/usage", END_USER_FILTERS, query, { range: rangeName }),
    usageList,
  );
}
