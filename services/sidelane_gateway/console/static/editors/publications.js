// Publishing tools to other organisations.

import { createLineListInput, createSelect } from "../inputs/basic.js";
import { createToolNameInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { createElement } from "../lib/dom.js";
import {
  renderAlert,
  renderBadge,
  renderCard,
  renderChips,
  renderTable,
} from "../ui/components.js";
import { createDescriptionField, createNameField } from "./common.js";

const CREDENTIAL_MODES = {
  none: "It needs none",
  travels: "Installers use yours, but cannot read it",
  installer: "Each installer gives their own",
};

/** @type {import("./editor.js").Resource} */
export const publicationResource = {
  url: "/publications",
  title: "Publications",
  itemName: "publication",
  icon: "share",
  subtitle: "Connectors and MCP servers that other organisations may install.",
  emptyHint: "Offer one of your tools to other organisations.",
  deleteWarning: "It is withdrawn from the organisations that installed it.",
  columns: {
    Tool: (row) => createElement("code", row.tool),
    "Offered to": (row) => renderChips(row.organizations),
    Installations: (row) => row.installs.length,
    Status: (row) =>
      row.is_outdated ? renderBadge("warning", "Behind its tool") : renderBadge("ok", "Up to date"),
  },
  // Every save takes a new snapshot of the tool.
  isSaveNeeded: (record) => record.is_outdated,
  renderDetails: renderPublicationDetails,
  fields: [
    "General",
    createNameField("orders"),
    createDescriptionField(),
    defineField("tool", "Tool", createToolNameInput(), { halfWidth: true }),
    defineField("credential", "Credential", createSelect(CREDENTIAL_MODES), { halfWidth: true }),
    defineField("organizations", "Organisations", createLineListInput("acme"), {
      help: "One on each line, or *.",
    }),
  ],
};

function renderPublicationDetails(record) {
  const columns = {
    Organisation: (install) => install.organization,
    Version: (install) => install.version,
    Status: (install) =>
      install.version < record.version
        ? renderBadge("pending", "Has not taken the update")
        : renderBadge("ok", "Up to date"),
  };
  return [
    record.is_outdated &&
      renderAlert(
        "warning",
        `${record.tool} has changed since it was published. Save to publish it as it is now.`,
      ),
    renderCard(
      "Installed by",
      record.installs.length
        ? renderTable(columns, record.installs)
        : createElement("p.muted", "No organisation has installed it."),
    ),
  ];
}
