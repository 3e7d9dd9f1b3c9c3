// The list of jobs.

import { fetchFormNames } from "../forms/form_list.js";
import { createAutocompleteInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { getJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime, formatDuration } from "../lib/format.js";
import { renderBadge, renderEmptyState, renderLink, renderPage } from "../ui/components.js";
import { createFilterSelect, renderFilters } from "../ui/filters.js";
import { renderList } from "../ui/list.js";

const STATUSES = [
  "running",
  "approve",
  "success",
  "warning",
  "failed",
  "aborted",
  "rejected",
  "abandoned",
];
const FILTERS = [
  defineField("form", "Form", createAutocompleteInput(fetchFormNames)),
  defineField("status", "Status", createFilterSelect(STATUSES)),
];

export const JOB_COLUMNS = {
  Job: (job) =>
    renderLink(
      `#/jobs/${job.id}`,
      `#${job.id} ${(job.parent_id && job.step) || job.form}`,
      ".name",
    ),
  Status: (job) => renderJobStatus(job.status),
  User: (job) =>
    createElement(
      "div",
      job.user,
      hasOtherRequester(job) &&
        createElement("p.muted", `Requested by ${job.requested_by.join(", ")}`),
    ),
  Started: (job) => createElement("time", formatDateTime(job.start)),
  Duration: (job) => formatDuration(job.duration_ms),
};

export function hasOtherRequester(job) {
  return job.requested_by.some((name) => name !== job.user);
}

export function renderJobStatus(status) {
  return renderBadge(status, status === "approve" ? "awaits approval" : status);
}

export async function renderJobListPage({ query }) {
  const fetchPage = async (before, limit) => {
    const jobs = (await getJson("/api/v2/job", { ...query, before, records: limit })).records;
    return { data: jobs, next_cursor: jobs.length === limit && jobs.at(-1).id };
  };
  const emptyState =
    query.form || query.status
      ? createElement("p.muted", "No job matches these filters.")
      : renderEmptyState(
          "list",
          "No jobs",
          "Launch a form, and its job shows here.",
          renderLink("#/forms", "Open the forms", ".button"),
        );
  return renderPage(
    { title: "Jobs", subtitle: "What was launched from forms." },
    renderFilters("#/jobs", FILTERS, query),
    await renderList({ fetchPage, emptyState, columns: JOB_COLUMNS }),
  );
}
