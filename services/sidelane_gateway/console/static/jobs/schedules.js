// Planned runs and schedules of forms.

import { validateRunAt } from "../editors/schedules.js";
import { fetchFormNames } from "../forms/form_list.js";
import {
  createAutocompleteInput,
  createCheckbox,
  createCodeInput,
  createDateTimeInput,
  createTextInput,
} from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { deleteResource, getJson, postJson, putJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { diffObjects, omitNulls } from "../lib/json.js";
import { reloadRoute } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import {
  renderBadge,
  renderButton,
  renderEmptyState,
  renderIconButton,
  renderLink,
  renderPage,
  showToast,
} from "../ui/components.js";
import { confirmAction, showFormDialog } from "../ui/dialogs.js";
import { renderIcon } from "../ui/icons.js";
import { renderList } from "../ui/list.js";
import { postIdempotent } from "./idempotency.js";
import { renderJobStatus } from "./job_list.js";

const SCHEDULES_URL = "/api/v2/schedule";

const NAME_FIELD = defineField("name", "Name", createTextInput());
const ENABLED_FIELD = defineField("enabled", "Enabled", createCheckbox());
const SCHEDULE_FIELDS = [
  NAME_FIELD,
  defineField("form", "Form", createAutocompleteInput(fetchFormNames)),
  defineField("cron", "Cron", createTextInput("0 22 * * 1-5"), { halfWidth: true }),
  defineField(
    "timezone",
    "Time zone",
    createAutocompleteInput(async () => ["UTC", ...Intl.supportedValuesOf("timeZone")]),
    { halfWidth: true, validate: requireTimeZone },
  ),
  defineField("run_at", "Or once, at", createDateTimeInput(), { validate: validateRunAt }),
  defineField("extra_vars", "Extra vars", createCodeInput("region: eu-west", 4), {
    help: "YAML. The job gets these as they are, without the form's validation.",
  }),
];

function requireTimeZone(timezone, { cron }) {
  if (cron && !timezone) throw new Error("Give a time zone, such as Europe/Amsterdam.");
}

export async function renderScheduleListPage() {
  const addButton =
    hasPermission("create_schedule") &&
    renderButton([renderIcon("plus"), "New schedule"], createSchedule, ".primary");
  const scheduleList = await renderList({
    fetchPage: async () => ({ data: (await getJson(SCHEDULES_URL)).records }),
    getSearchText: (row) => `${row.name} ${row.form}`,
    emptyState: renderEmptyState(
      "calendar",
      "Nothing is planned",
      "Fill in a form and choose Run later.",
    ),
    columns: {
      Name: (row) => [
        createElement("span.name", row.name),
        createElement("p.muted", `${row.form}, as ${row.runs_as}`),
      ],
      When: (row) =>
        row.cron
          ? createElement(
              "div",
              createElement("code", row.cron),
              createElement("p.muted", row.timezone),
            )
          : "Once",
      "Next run": (row) =>
        row.enabled ? createElement("time", formatDateTime(row.next_run)) : renderBadge("paused"),
      "Last run": renderLastRun,
      "": renderRowActions,
    },
  });
  return renderPage(
    { title: "Planner", subtitle: "Forms that run later, or again and again.", actions: addButton },
    scheduleList,
  );
}

function renderLastRun(row) {
  if (row.last_job) return renderLink(`#/jobs/${row.last_job}`, renderJobStatus(row.status));
  return [renderBadge(row.status), createElement("p.muted", row.refusal)];
}

async function launchSchedule(row) {
  if (row.planned && !row.is_own) {
    const confirmationText = `${row.runs_as} planned this run. It starts a new job with their name and permissions, and the job records that you requested it.`;
    if (
      !(await confirmAction(
        `Run ${row.name} as ${row.runs_as}?`,
        confirmationText,
        `Run as ${row.runs_as}`,
      ))
    )
      return;
  }
  showToast(
    (await postIdempotent(`${SCHEDULES_URL}/${row.id}/launch`, { run_as: row.runs_as })).message,
  );
}

function renderRowActions(row) {
  return createElement(
    ".actions.align-end",
    row.may_launch && renderButton("Run now", () => launchSchedule(row), ".small"),
    row.may_edit && renderButton("Edit", () => editSchedule(row), ".small"),
    hasPermission("delete_schedule") &&
      renderIconButton("close", `Delete ${row.name}`, () => deleteSchedule(row)),
  );
}

async function createSchedule() {
  const submit = (values) => postJson(SCHEDULES_URL, omitNulls(values));
  if (
    await showFormDialog({
      title: "New schedule",
      fields: SCHEDULE_FIELDS,
      values: { timezone: Intl.DateTimeFormat().resolvedOptions().timeZone },
      submitLabel: "Create",
      submit,
    })
  )
    reloadRoute();
}

async function editSchedule(row) {
  const fields = [
    ...(row.planned
      ? [NAME_FIELD, defineField("run_at", "When", createDateTimeInput())]
      : SCHEDULE_FIELDS),
    ENABLED_FIELD,
  ];
  const submit = (values, initialValues) => {
    const clearedExtraVars = values.extra_vars === null && { extra_vars: "" };
    return putJson(`${SCHEDULES_URL}/${row.id}`, {
      ...diffObjects(initialValues, values),
      ...clearedExtraVars,
    });
  };
  if (await showFormDialog({ title: row.name, fields, values: row, submitLabel: "Save", submit }))
    reloadRoute();
}

async function deleteSchedule(row) {
  if (!(await confirmAction(`Delete ${row.name}?`, "It will not run again.", "Delete"))) return;
  await deleteResource(`${SCHEDULES_URL}/${row.id}`);
  reloadRoute();
}
