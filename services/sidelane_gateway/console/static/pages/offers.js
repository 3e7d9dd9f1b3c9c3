// Installing and updating the tools that other organisations publish.

import { createTextInput } from "../inputs/basic.js";
import { createAuthInput, createInstallValuesInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { deleteResource, getJson, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { diffObjects, isJsonEqual } from "../lib/json.js";
import { reloadRoute } from "../lib/router.js";
import {
  renderBadge,
  renderButton,
  renderCard,
  renderCodeBlock,
  renderPage,
  showToast,
} from "../ui/components.js";
import { confirmAction, showFormDialog } from "../ui/dialogs.js";
import { createPageFetcher, renderList } from "../ui/list.js";

const COLLECTION_URLS = { api: "/api_connectors", mcp: "/mcp_servers" };

const hasUpdate = (installation) => installation.latest_version > installation.publication_version;

export async function renderOffersPage() {
  const [offerList, installationList] = await Promise.all([
    renderList({
      fetchPage: createPageFetcher("/offers"),
      emptyState: createElement(
        "p.muted",
        "When another organisation publishes a tool to yours, it shows here.",
      ),
      columns: {
        Name: (row) => [
          createElement("span.name", row.name),
          createElement("p.muted.truncate", row.description),
        ],
        Publisher: (row) => row.publisher,
        Definition: (row) =>
          createElement(
            "details",
            createElement("summary", "Show"),
            renderCodeBlock(row.definition),
          ),
        Actions: (row) => renderButton("Install", () => installOffer(row), ".small"),
      },
    }),
    renderList({
      fetchPage: createPageFetcher("/installations"),
      emptyState: createElement("p.muted", "Install an offer, and its tools join your catalogue."),
      columns: {
        Tool: (row) => createElement("code", row.tool_name),
        Publisher: (row) => row.publisher,
        Status: (row) =>
          hasUpdate(row)
            ? renderBadge("pending", "Update available")
            : renderBadge("ok", "Up to date"),
        Actions: renderInstallationActions,
      },
    }),
  ]);
  const header = { title: "Shared with you", subtitle: "What other organisations have published." };
  return renderPage(
    header,
    renderCard("Offers", offerList),
    renderCard("Installed", installationList),
  );
}

function renderInstallationActions(installation) {
  const label = hasUpdate(installation) ? "Update" : "Edit";
  return createElement(
    ".actions",
    (hasUpdate(installation) || installation.credential !== "travels") &&
      renderButton(label, () => upgradeInstallation(installation, label), ".small"),
    renderButton("Uninstall", () => deleteInstallation(installation), ".small"),
  );
}

function createInstallerFields(credential) {
  if (credential === "travels") return [];
  return [
    ...(credential === "installer"
      ? [defineField("auth", "Your credential", createAuthInput())]
      : []),
    defineField(
      "install_values",
      "Your install values",
      createInstallValuesInput({ allowSecrets: true }),
      {
        help: "A value that is not secret defaults to the publisher's.",
      },
    ),
  ];
}

async function installOffer({ id, name, credential, definition }) {
  const secretEntries = Object.entries(definition.install_values)
    .filter(([, entry]) => entry.type === "secret")
    .map(([valueName, { type, description }]) => [valueName, { type, description }]);
  const isInstalled = await showFormDialog({
    title: `Install ${name}`,
    fields: [
      defineField("name", "Name", createTextInput(name)),
      ...createInstallerFields(credential),
    ],
    values: { auth: definition.auth, install_values: Object.fromEntries(secretEntries) },
    submitLabel: "Install",
    submit: (values) => postJson(`/publications/${id}/install`, omitEmptyValues(values)),
  });
  if (isInstalled) reloadRoute();
}

/** An upgrade to the same version changes only the installer's own values. */
async function upgradeInstallation(installation, label) {
  const { id, name, kind, tool_id: toolId, credential, chosen } = installation;
  const tool = await getJson(`${COLLECTION_URLS[kind]}/${toolId}`);
  const ownEntries = chosen.map((valueName) => [valueName, tool.install_values[valueName]]);
  const isSaved = await showFormDialog({
    title: `${label} ${name}`,
    fields: createInstallerFields(credential),
    values: { auth: tool.auth, install_values: Object.fromEntries(ownEntries) },
    submitLabel: hasUpdate(installation) ? "Update" : "Save",
    submit: (values, initialValues) => {
      const changes = diffObjects(initialValues, values);
      const removedName = chosen.find(
        (valueName) => !Object.hasOwn(values.install_values, valueName),
      );
      // The API keeps an omitted value.
      if (removedName) throw new Error(`${removedName} cannot be removed. Enter a value for it.`);
      return postJson(`/installations/${id}/upgrade`, omitEmptyValues(changes));
    },
  });
  if (!isSaved) return;
  showToast("Saved.");
  reloadRoute();
}

function omitEmptyValues(values) {
  return Object.fromEntries(
    Object.entries(values).filter(([, value]) => value && !isJsonEqual(value, {})),
  );
}

async function deleteInstallation({ id, name }) {
  if (!(await confirmAction(`Uninstall ${name}?`, "Its tools leave your catalogue.", "Uninstall")))
    return;
  await deleteResource(`/installations/${id}`);
  reloadRoute();
}
