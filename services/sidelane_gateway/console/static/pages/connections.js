// The accounts that end users have connected through OAuth clients.

import { createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { deleteResource, encodePath } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { reloadRoute } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import {
  renderBadge,
  renderButton,
  renderChips,
  renderEmptyState,
  renderLink,
  renderPage,
  showToast,
} from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import { renderFilters } from "../ui/filters.js";
import { createPageFetcher, renderList } from "../ui/list.js";

const FILTERS = [defineField("oauth_client", "OAuth client", createTextInput())];

export async function renderConnectionsPage({ query: { oauth_client } }) {
  const canManage = hasPermission("manage");
  const renderEditorLink = (href, text) => (canManage ? renderLink(href, text) : text);
  const connectionList = await renderList({
    fetchPage: createPageFetcher("/connections", { oauth_client }),
    emptyState: renderEmptyState(
      "plug",
      "No connections",
      "An end user gets a link to connect their account when a tool first needs it.",
    ),
    columns: {
      "End user": (row) => [
        createElement("code", row.end_user),
        createElement(
          "p.muted",
          row.issuer
            ? renderEditorLink(`#/issuers/${row.issuer}`, "From an issuer")
            : "Named by a key",
        ),
      ],
      "OAuth client": (row) =>
        renderEditorLink(encodePath`#/oauth_clients/${row.oauth_client}`, row.oauth_client),
      Scope: (row) => renderChips(row.scope?.split(" "), "Default"),
      Status: (row) => renderBadge(row.status),
      Connected: (row) => createElement("time", formatDateTime(row.created_at)),
      ...(canManage && {
        Actions: (row) => renderButton("Revoke", () => revokeConnection(row), ".small"),
      }),
    },
  });
  const header = {
    title: "Connections",
    subtitle: "The accounts that end users have connected. An end user is shown as a digest.",
  };
  return renderPage(
    header,
    renderFilters("#/connections", FILTERS, { oauth_client }),
    connectionList,
  );
}

async function revokeConnection({ id, oauth_client: clientName }) {
  const confirmationText = "Its tokens are deleted. The end user must connect their account again.";
  if (
    !(await confirmAction(`Revoke this connection to ${clientName}?`, confirmationText, "Revoke"))
  )
    return;
  await deleteResource(encodePath`/connections/${id}`);
  showToast("Revoked.");
  reloadRoute();
}
