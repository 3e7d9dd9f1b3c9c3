// Generic list and editor pages for a REST collection.

import { keepUnshownKeys, renderForm } from "../inputs/group.js";
import { deleteResource, encodePath, getJson, patchJson, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { diffObjects, isJsonEqual, omitNulls } from "../lib/json.js";
import { navigateTo, reloadRoute } from "../lib/router.js";
import { discardEdits } from "../lib/unsaved_edits.js";
import {
  renderAlert,
  renderBadge,
  renderButton,
  renderEmptyState,
  renderLink,
  renderPage,
  showToast,
} from "../ui/components.js";
import { confirmAction, showMessageDialog, showNewKeyDialog } from "../ui/dialogs.js";
import { renderIcon } from "../ui/icons.js";
import { createPageFetcher, renderList } from "../ui/list.js";
import { renderHistoryLink, renderHistoryPage } from "./versions.js";

/**
 * @typedef {object} Resource
 * @property {string} url The collection's API path, which is also its route.
 * @property {string} [title]
 * @property {string} [subtitle]
 * @property {string} itemName The singular noun for one record.
 * @property {string} icon
 * @property {unknown[]} fields
 * @property {import("../ui/components.js").Columns} columns
 * @property {object} [defaults] The initial values of a new record.
 * @property {string} [emptyHint]
 * @property {string} [deleteWarning]
 * @property {string[]} [backLink] The `[text, href]` of the page that embeds the list.
 * @property {boolean} [returnsKey] Creating a record returns a key, which is displayed once.
 * @property {() => unknown} [renderListActions] Additional buttons in the list's header.
 * @property {(query: any) => Promise<unknown>} [renderListContent] Replaces the default list.
 * @property {(record: any) => boolean} [isSaveNeeded] Whether to save even an unchanged form.
 * @property {(record: any) => unknown} [renderActions] Additional buttons in the page header.
 * @property {(record: any) => unknown} [renderDetails] Content above the form.
 * @property {(record: any, changes: any) => Promise<unknown>} [confirmSave] Falsy cancels the save.
 */

/** @param {Resource} resource */
export function buildEditorRoutes(resource) {
  const basePath = resource.url.slice(1);
  return [
    [basePath, ({ query }) => renderListPage(resource, query)],
    [`${basePath}/*`, (_, id) => renderEditorPage(resource, id)],
    [`${basePath}/*/versions`, ({ query }, id) => renderHistoryPage(resource, id, query)],
  ];
}

export function renderCreateLink(resource) {
  return renderLink(
    `#${resource.url}/new`,
    [renderIcon("plus"), `New ${resource.itemName}`],
    ".button.primary",
  );
}

/** `listOptions` override those that are passed to `renderList`. */
export function renderRecordList(resource, listOptions = {}) {
  const renderNameCell = (row) => [
    renderLink(`#${resource.url}/${row.id}`, row.name, ".name"),
    row.managed_by && createElement("p.muted", "Managed elsewhere"),
    row.description && createElement("p.muted.truncate", row.description),
  ];
  return renderList({
    fetchPage: createPageFetcher(resource.url),
    columns: {
      Name: renderNameCell,
      ...resource.columns,
      Updated: (row) => createElement("time", formatDateTime(row.updated_at)),
    },
    getSearchText: (row) => `${row.name} ${row.description ?? ""}`,
    emptyState: renderEmptyState(resource.icon, `No ${resource.itemName} yet`, resource.emptyHint),
    ...listOptions,
  });
}

async function renderListPage(resource, query) {
  const recordList = await (resource.renderListContent?.(query) ?? renderRecordList(resource));
  const actions = [resource.renderListActions?.(), renderCreateLink(resource)];
  return renderPage({ title: resource.title, subtitle: resource.subtitle, actions }, recordList);
}

export async function renderEditorPage(resource, id) {
  const backLink = resource.backLink ?? [resource.title, `#${resource.url}`];
  if (id === "new") {
    const submit = (values) => createRecord(resource, values);
    const editor = renderForm({
      fields: resource.fields,
      values: resource.defaults,
      submitLabel: "Create",
      guardEdits: true,
      submit,
    });
    return renderPage(
      { title: `New ${resource.itemName}`, subtitle: resource.subtitle, backLink },
      editor,
    );
  }
  const url = resource.url + encodePath`/${id}`;
  const record = await getJson(url);
  const editor = renderForm({
    fields: resource.fields,
    values: record,
    submitLabel: "Save",
    guardEdits: true,
    submit: (values, initialValues) => saveRecord(resource, url, record, values, initialValues),
  });
  const header = {
    title: record.name,
    subtitle: record.tool_name && createElement("code", record.tool_name),
    status: renderBadge("version", `Version ${record.version}`),
    backLink,
    actions: [
      resource.renderActions?.(record),
      renderHistoryLink(resource, record),
      renderButton("Delete", () => deleteRecord(resource, url, record, backLink[1])),
    ],
  };
  const details = await resource.renderDetails?.(record);
  return renderPage(header, renderManagedNotice(record.managed_by), details, editor);
}

function renderManagedNotice(setName) {
  if (!setName) return null;
  const resourceName = setName.match(/^kubernetes:(.+)/)?.[1];
  const text = resourceName
    ? `Change the Kubernetes resource ${resourceName}. The operator reverts changes made here.`
    : `Change the files of the set ${setName}. Its next apply reverts changes made here.`;
  return renderAlert("warning", `Managed elsewhere. ${text}`);
}

async function createRecord(resource, values) {
  const record = await postJson(resource.url, omitNulls(values)).catch(assignConflictToName);
  if (resource.returnsKey) await showNewKeyDialog(record.key);
  showToast(`Created ${record.name}.`);
  navigateTo(`#${resource.url}/${record.id}`);
}

async function saveRecord(resource, url, record, values, initialValues) {
  const changes = diffObjects(initialValues, values);
  if (isJsonEqual(changes, {}) && !resource.isSaveNeeded?.(record))
    return showToast("Nothing was changed.");
  if (resource.confirmSave && !(await resource.confirmSave(record, changes))) return false;
  const merged = keepUnshownKeys(record, changes, resource.fields);
  const body = Object.fromEntries(Object.keys(changes).map((name) => [name, merged[name]]));
  await patchJson(url, body, record.version).catch((error) => {
    if (Object.hasOwn(changes, "name")) assignConflictToName(error);
    throw error;
  });
  showToast("Saved.");
  reloadRoute();
}

/** A conflict without a field is about the name: it is taken, or others depend on the old one. */
function assignConflictToName(error) {
  if (error.status === 409 && !error.fieldErrors[0]?.field)
    error.fieldErrors = [{ field: "name", message: error.message }];
  throw error;
}

async function deleteRecord(resource, url, record, redirectHref) {
  const warning = resource.deleteWarning ?? "This cannot be undone.";
  if (!(await confirmAction(`Delete ${record.name}?`, warning, `Delete ${resource.itemName}`)))
    return;
  try {
    await deleteResource(url);
  } catch (error) {
    if (error.status !== 409) throw error;
    return showMessageDialog(`${record.name} cannot be deleted`, createElement("p", error.message));
  }
  discardEdits();
  showToast(`Deleted ${record.name}.`);
  navigateTo(redirectHref);
}
