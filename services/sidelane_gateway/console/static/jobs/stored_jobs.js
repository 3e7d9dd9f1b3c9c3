// Stored jobs: named sets of a form's values.

import { createDateTimeInput, createTextArea, createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { callFormTool, encodePath, putJson } from "../lib/api.js";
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
import { renderList } from "../ui/list.js";

const METADATA_FIELDS = [
  defineField("name", "Name", createTextInput(), { help: "Passwords and files are not stored." }),
  defineField("description", "Description", createTextArea()),
  defineField("expires_at", "Expires", createDateTimeInput()),
];

export async function renderStoredJobListPage() {
  const fetchPage = async () => ({ data: (await callFormTool("list_stored_jobs", {})).storedJobs });
  const storedJobList = await renderList({
    fetchPage,
    getSearchText: (row) => `${row.name} ${row.form} ${row.description}`,
    emptyState: renderEmptyState(
      "bookmark",
      "Nothing is stored",
      "Fill in a form and choose Store to use its values again.",
    ),
    columns: {
      Name: (row) => [
        createElement("span.name", row.name),
        createElement("p.muted.truncate", row.description),
      ],
      Form: (row) => [row.form, row.owner && createElement("p.muted", `Stored by ${row.owner}`)],
      Expires: (row) =>
        row.expired ? renderBadge("expired") : formatDateTime(row.expiresAt) || "Never",
      "": (row) =>
        createElement(
          ".actions.align-end",
          row.usable &&
            renderLink(encodePath`#/forms/${row.form}?stored=${row.id}`, "Open", ".button.small"),
          row.usable &&
            hasPermission("store_job") &&
            renderButton("Edit", () => editStoredJob(row), ".small"),
          hasPermission("delete_stored_job") &&
            renderIconButton("close", `Delete ${row.name}`, () => deleteStoredJob(row)),
        ),
    },
  });
  return renderPage(
    { title: "Stored jobs", subtitle: "Values that you saved from forms." },
    storedJobList,
  );
}

export async function showStoreDialog(formName, values) {
  const storedJob = await showFormDialog({
    title: "Store these values",
    fields: METADATA_FIELDS,
    submitLabel: "Store",
    submit: (metadata) =>
      callFormTool("store_job", { form: formName, values, ...omitNulls(metadata) }),
  });
  if (storedJob) showToast(`Stored as ${storedJob.name}.`);
  return storedJob;
}

/** Edits the metadata of `storedJob`, and replaces its values if `formValues` is given. */
export async function showUpdateDialog(storedJob, formValues) {
  const updatedJob = await showFormDialog({
    title: formValues ? `Replace the values of ${storedJob.name}` : storedJob.name,
    fields: METADATA_FIELDS,
    values: storedJob,
    submitLabel: "Save",
    submit: (metadata, initialMetadata) =>
      putJson(encodePath`/api/v2/stored-jobs/${storedJob.id}`, {
        ...diffObjects(initialMetadata, metadata),
        // The API ignores a null name or description.
        name: metadata.name ?? "",
        description: metadata.description ?? "",
        form_data: formValues,
      }),
  });
  if (updatedJob) showToast(`Saved ${updatedJob.name}.`);
  return updatedJob;
}

async function editStoredJob(row) {
  if (await showUpdateDialog({ ...row, expires_at: row.expiresAt })) reloadRoute();
}

async function deleteStoredJob({ id, name }) {
  if (!(await confirmAction(`Delete ${name}?`, "Jobs that were launched from it stay.", "Delete")))
    return;
  await callFormTool("delete_stored_job", { id });
  reloadRoute();
}
