// The version history of a declaration: its diffs, and restoring a version.

import { createCheckbox, createSecretInput, KEEP_SECRET } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { appendQuery, encodePath, getJson, postJson } from "../lib/api.js";
import { listChanges } from "../lib/diff.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { navigateTo } from "../lib/router.js";
import {
  renderBadge,
  renderButton,
  renderCard,
  renderChips,
  renderLink,
  renderPage,
  renderTabs,
  showToast,
} from "../ui/components.js";
import { confirmAction, showFormDialog } from "../ui/dialogs.js";
import { renderDiff } from "../ui/diff.js";
import { renderList } from "../ui/list.js";

const VERSIONED_URLS = new Set([
  "/agents",
  "/aliases",
  "/api_connectors",
  "/eval_suites",
  "/issuers",
  "/mcp_servers",
  "/models",
  "/oauth_clients",
  "/policies",
  "/publications",
  "/scripts",
  "/toolsets",
  "/workflows",
]);
const SECRETS_PREFIX = "secrets.";

export function renderHistoryLink(resource, record) {
  return (
    VERSIONED_URLS.has(resource.url) &&
    renderLink(`#${resource.url}/${record.id}/versions`, "History", ".button")
  );
}

/** `query.version` selects a version, and `query.against` is "previous" or "current". */
export async function renderHistoryPage(resource, id, query) {
  const url = resource.url + encodePath`/${id}`;
  const fetchVersions = async (cursor, limit) =>
    (await getJson(`${url}/versions`, { cursor, limit })).data;
  const [current] = await fetchVersions(null, 1);
  const [selected, previous] = await fetchVersions(
    (Number(query.version) || current.version) + 1,
    2,
  );
  const isCurrent = selected.version === current.version;
  const isAgainstCurrent = !isCurrent && query.against !== "previous";
  const buildHref = (version, against) => appendQuery(`#${url}/versions`, { version, against });

  // One more version is fetched, to compare the last row with.
  const fetchPage = async (cursor, limit) => {
    const versions = await fetchVersions(cursor, limit + 1);
    const data = versions.slice(0, limit).map((version, index) => ({
      ...version,
      changedNames: versions[index + 1] && listChangedNames(versions[index + 1], version),
    }));
    return { data, next_cursor: versions.length > limit ? versions[limit - 1].version : null };
  };
  const versionList = await renderList({
    fetchPage,
    emptyState: createElement("p.muted", "There are no versions."),
    columns: {
      Version: (row) => renderLink(buildHref(row.version), `Version ${row.version}`, ".name"),
      Changed: (row) => renderChips(row.changedNames, row.changedNames ? "Nothing" : "Created"),
      Saved: (row) => createElement("time", formatDateTime(row.updated_at)),
    },
  });

  const controls = createElement(
    ".actions.space-between",
    renderTabs([
      ["If restored", buildHref(selected.version, "current"), isAgainstCurrent],
      ["What it changed", buildHref(selected.version, "previous"), !isAgainstCurrent],
    ]),
    renderButton("Restore", () => restoreVersion(url, selected, current), ".primary"),
  );
  const baseline = isAgainstCurrent ? current : previous;
  return renderPage(
    {
      title: `History of ${current.name}`,
      status: renderBadge("version", `Now at version ${current.version}`),
      backLink: [current.name, `#${url}`],
    },
    renderCard(
      baseline ? `From version ${baseline.version} to ${selected.version}` : "The first version",
      !isCurrent && controls,
      renderDiff(baseline && getDeclaredFields(baseline), getDeclaredFields(selected)),
    ),
    versionList,
  );
}

function getDeclaredFields({ id: _id, version: _version, updated_at: _updatedAt, ...fields }) {
  return fields;
}

function listChangedNames(before, after) {
  const changes = listChanges(getDeclaredFields(before), getDeclaredFields(after));
  return [...new Set(changes.map(({ path }) => path[0]))];
}

async function restoreVersion(url, selected, current) {
  const explanation = [
    createElement("p", `It is saved as version ${current.version + 1}, and takes effect at once.`),
    selected.name !== current.name &&
      createElement("p", `This also renames ${current.name} to ${selected.name}.`),
  ];
  const title = `Restore version ${selected.version}?`;
  if (!(await confirmAction(title, explanation, "Restore", ".primary"))) return;
  const sendRestore = (secrets) =>
    postJson(`${url}/versions/${selected.version}/restore`, { secrets }, current.version);
  const restored = await sendRestore({}).catch((error) => {
    const secretErrors = error.fieldErrors.filter(({ path }) => path?.startsWith(SECRETS_PREFIX));
    if (!secretErrors.length) throw error;
    return promptForSecrets(secretErrors, current, sendRestore);
  });
  if (!restored) return;
  showToast(`Restored version ${selected.version}.`);
  navigateTo(`#${url}`);
}

function promptForSecrets(secretErrors, current, sendRestore) {
  const paths = secretErrors.map(({ path }) => path.slice(SECRETS_PREFIX.length));
  const fields = paths.flatMap((path, index) => {
    const keepName = `keep.${index}`;
    const isStored = hasStoredSecret(current, path);
    const secretField = defineField(SECRETS_PREFIX + path, path, createSecretInput(), {
      path: ["secrets", path],
      help: secretErrors[index].message,
      isVisible: (getFieldValue) => !(isStored && getFieldValue(keepName)),
    });
    const keepField = defineField(keepName, `Use the current ${path}`, createCheckbox());
    return isStored ? [secretField, keepField] : [secretField];
  });
  const submit = ({ secrets, keep }) => {
    const keptEntries = paths
      .filter((_, index) => keep?.[index])
      .map((path) => [path, KEEP_SECRET]);
    return sendRestore({ ...secrets, ...Object.fromEntries(keptEntries) });
  };
  return showFormDialog({
    title: "Give the secrets again",
    fields,
    submitLabel: "Restore",
    submit,
  });
}

/** An install value has `has_value` in place of the last key of its secret's path. */
function hasStoredSecret(version, path) {
  const placeholder = path.split(".").reduce((parent, key) => {
    return parent?.has_value === true ? parent : parent?.[key];
  }, version);
  return placeholder?.has_value === true;
}
