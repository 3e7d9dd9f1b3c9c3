// The usage dashboard: tool calls and errors over a selected time range.

import { appendQuery, getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { formatDuration, formatNumber } from "../lib/format.js";
import { isJsonEqual } from "../lib/json.js";
import {
  renderAlert,
  renderCard,
  renderEmptyState,
  renderLink,
  renderPage,
  renderTable,
  renderTabs,
} from "../ui/components.js";
import {
  isInUse,
  refreshPeriodically,
  renderRefreshing,
  replaceKeepingFocus,
} from "../ui/refresh.js";
import { renderAddConnectorLink } from "./catalogue.js";

const HOUR_MILLISECONDS = 3_600_000;
const TOP_TOOL_COUNT = 8;
const MIN_REFRESH_MILLISECONDS = 5000;
// A slow query is repeated after this multiple of its duration.
const REFRESH_BACKOFF_FACTOR = 20;
const RANGES = {
  day: { label: "24 hours", bucketCount: 24, bucketHours: 1, tickFormat: { timeStyle: "short" } },
  week: {
    label: "7 days",
    bucketCount: 28,
    bucketHours: 6,
    tickFormat: { weekday: "short", hour: "numeric", minute: "2-digit" },
  },
  month: {
    label: "30 days",
    bucketCount: 30,
    bucketHours: 24,
    tickFormat: { month: "short", day: "numeric" },
  },
};

export async function renderOverviewPage({ query, signal }) {
  const range = RANGES[query.range] ?? RANGES.day;
  const rangeTabs = Object.entries(RANGES).map(([name, candidate]) => [
    candidate.label,
    `#/overview?range=${name}`,
    candidate === range,
  ]);
  const header = {
    title: "Overview",
    subtitle: "Tool calls across the organisation.",
    actions: renderTabs(rangeTabs),
  };
  const fetchData = async () => {
    const bucketStarts = computeBucketStarts(range);
    const since = new Date(bucketStarts[0]).toISOString();
    return { bucketStarts, since, usage: await getJson("/usage", { since, by: "hour" }) };
  };
  let topToolsCard;
  const render = ({ bucketStarts, since, usage }) => {
    const statCards = renderStatCards(usage.totals, since);
    if (!usage.totals.calls && !usage.totals.refusals) {
      const hint = "Add a tool and try it in the playground. Its calls will show here.";
      const action = renderAddConnectorLink();
      return [statCards, renderEmptyState("chart", "No calls in this period", hint, action)];
    }
    topToolsCard ??= renderTopToolsCard(range, signal);
    const chart = renderChart(range, bucketStarts, usage.data);
    return [statCards, renderCard("Calls and errors", chart), topToolsCard];
  };
  return renderPage(header, await renderRefreshing({ fetchData, render }));
}

/**
 * Usage is counted in UTC hours, which start at half past in some time zones. Longer buckets start
 * with the first such hour after a local boundary, such as midnight.
 */
function computeBucketStarts({ bucketCount, bucketHours }) {
  const currentHour = Math.floor(Date.now() / HOUR_MILLISECONDS) * HOUR_MILLISECONDS;
  return Array.from({ length: bucketCount }, (_, index) => {
    const offsetHours = (index + 1 - bucketCount) * bucketHours;
    if (bucketHours === 1) return currentHour + offsetHours * HOUR_MILLISECONDS;
    const date = new Date(currentHour);
    date.setHours(date.getHours() - (date.getHours() % bucketHours) + offsetHours, 0);
    return Math.ceil(date.getTime() / HOUR_MILLISECONDS) * HOUR_MILLISECONDS;
  });
}

/** Aggregating by tool is the slower query, so it does not block the chart. */
function renderTopToolsCard(range, signal) {
  const body = createElement("div", createElement("p.muted", "Counting…"));
  let rows;
  let delay;
  const refresh = async () => {
    const [since, startedAt] = [new Date(computeBucketStarts(range)[0]).toISOString(), Date.now()];
    const query = { since, by: "tool", order: "calls", limit: TOP_TOOL_COUNT };
    const { data } = await getJson("/usage", query);
    delay = MIN_REFRESH_MILLISECONDS + REFRESH_BACKOFF_FACTOR * (Date.now() - startedAt);
    if (rows && (isJsonEqual(data, rows) || isInUse(body))) return;
    rows = data;
    replaceKeepingFocus(body, renderTopTools(rows, since));
  };
  refresh().catch((error) => setChildren(body, renderAlert("danger", error.message)));
  refreshPeriodically(body, refresh, { getDelay: () => delay, signal });
  return renderCard("Busiest tools", body);
}

function renderStatCards(totals, since) {
  const { calls, errors, refusals, duration_ms, input_tokens, output_tokens } = totals;
  const renderFailures = (text, count, outcome) =>
    count ? renderLink(appendQuery("#/traces", { outcome, since }), text, ".failure-count") : text;
  const errorRate = calls ? `${((100 * errors) / calls).toFixed(1)}%` : "–";
  const statistics = {
    "Tool calls": formatNumber(calls),
    "Error rate": renderFailures(errorRate, errors, "error"),
    Refused: renderFailures(formatNumber(refusals), refusals, "refused"),
    "Mean duration": calls ? formatDuration(duration_ms / calls) : "–",
    "Model tokens": formatNumber(input_tokens + output_tokens),
  };
  const renderStatCard = ([label, value]) =>
    createElement(".card", createElement("span.muted", label), createElement("strong", value));
  return createElement(".stat-cards", Object.entries(statistics).map(renderStatCard));
}

function renderChart(range, bucketStarts, hourlyRows) {
  const formatBucketTime = (index) =>
    new Date(bucketStarts[index]).toLocaleString(undefined, range.tickFormat);
  const buckets = Map.groupBy(hourlyRows, (row) =>
    bucketStarts.findLastIndex((start) => start <= Date.parse(row.hour)),
  );
  const bucketTotals = Array.from({ length: range.bucketCount }, (_, index) =>
    sumUsage(buckets.get(index) ?? []),
  );
  const axisMax = computeAxisMax(
    Math.max(...bucketTotals.map((totals) => totals.calls + totals.refusals)),
  );
  const renderSegment = (classNames, calls) =>
    calls > 0 && createElement(classNames, { style: { height: `${(100 * calls) / axisMax}%` } });
  const bars = bucketTotals.map(({ calls, errors, refusals }, index) => {
    const title = `${formatBucketTime(index)}: ${formatNumber(calls)} calls, ${formatNumber(errors)} errors, ${formatNumber(refusals)} refused`;
    return createElement(
      ".bar",
      { title, role: "img" },
      renderSegment(".refused", refusals),
      renderSegment(".failed", errors),
      renderSegment(".succeeded", calls - errors),
    );
  });
  const tickIndexes = [0, 1, 2, 3].map((tick) => Math.round((tick * (range.bucketCount - 1)) / 3));
  return [
    createElement(
      ".chart",
      createElement(
        ".y-axis",
        [axisMax, axisMax / 2, 0].map((calls) => createElement("span", formatNumber(calls))),
      ),
      createElement(".bars", bars),
      createElement(
        ".x-axis",
        tickIndexes.map((index) => createElement("span", formatBucketTime(index))),
      ),
    ),
    createElement(
      ".legend",
      createElement("span", createElement("i.succeeded"), "Succeeded"),
      createElement("span", createElement("i.failed"), "Errors"),
      createElement("span", createElement("i.refused"), "Refused"),
    ),
  ];
}

function computeAxisMax(maxValue) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(maxValue / 4)));
  return Math.max(1, Math.ceil(maxValue / unit)) * unit;
}

function sumUsage(rows) {
  const sumColumn = (name) => rows.reduce((sum, row) => sum + row[name], 0);
  return {
    calls: sumColumn("calls"),
    errors: sumColumn("errors"),
    refusals: sumColumn("refusals"),
  };
}

function renderTopTools(rows, since) {
  if (!rows.length) return createElement("p.muted", "No tool was called.");
  const columns = {
    Tool: ({ tool }) => renderLink(appendQuery("#/traces", { tool, since }), tool, ".name"),
    Calls: (row) => formatNumber(row.calls),
    Errors: (row) => formatNumber(row.errors),
    Refused: (row) => formatNumber(row.refusals),
    "Mean duration": (row) => (row.calls ? formatDuration(row.duration_ms / row.calls) : "–"),
  };
  return renderTable(columns, rows);
}
