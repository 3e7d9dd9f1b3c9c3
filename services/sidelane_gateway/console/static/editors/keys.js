// The editor for keys.

import {
  createCheckboxGroup,
  createCommaListInput,
  createDateTimeInput,
  createSecretInput,
  createTextInput,
} from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { createMergedValuesInput } from "../inputs/stored_values.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { renderAlert, renderBadge, renderChips } from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import { renderFilters } from "../ui/filters.js";
import { createPageFetcher } from "../ui/list.js";
import {
  createBudgetFields,
  createPermissionFields,
  renderBudgetSummary,
} from "./caller_policy.js";
import { createNameField } from "./common.js";
import { renderRecordList } from "./editor.js";

const HALF_WIDTH = { halfWidth: true };
const FILTERS = [defineField("name_prefix", "Name starts with", createTextInput())];

/** @type {import("./editor.js").Resource} */
export const keyResource = {
  url: "/keys",
  title: "Keys",
  itemName: "key",
  icon: "key",
  subtitle: "What applications and MCP clients send to authenticate.",
  deleteWarning: "It stops working at once, and so do its schedules.",
  returnsKey: true,
  confirmSave: confirmUnbinding,
  defaults: { scopes: ["call"], policy: { tools: ["*"] } },
  renderListContent: renderKeyList,
  renderDetails: (record) =>
    isExpired(record) &&
    renderAlert(
      "warning",
      "This key has expired. Set a later expiry within seven days to keep it.",
    ),
  columns: {
    Scopes: (row) => renderChips(row.scopes),
    Tools: (row) => renderChips(row.policy.tools, "None"),
    Models: (row) =>
      renderChips(row.policy.models ?? (listBindings(row).length ? [] : ["*"]), "None"),
    "Bound values": (row) => renderChips(listBindings(row), "Not bound"),
    Budget: renderBudgetSummary,
    Expires: (row) =>
      isExpired(row) ? renderBadge("expired") : formatDateTime(row.expires_at) || "Never",
  },
  fields: [
    "General",
    createNameField("web-shop"),
    defineField("expires_at", "Expires", createDateTimeInput(), HALF_WIDTH),
    defineField("user", "Acts in forms as the user", createTextInput(), HALF_WIDTH),
    "Permissions",
    defineField("scopes", "Scopes", createCheckboxGroup(["call", "read", "manage", "approve"]), {
      help: "call runs tools, read shows the audit, manage is full control, and approve decides approvals.",
    }),
    ...createPermissionFields("Default: all, or none if the key has bound values"),
    "Bound values",
    defineField("tool_variables", "Sent with every request", createMergedValuesInput, {
      help: "A key with bound values can be handed to a customer's own client.",
    }),
    defineField("end_user", "End user", createSecretInput({ removable: true }), {
      help: "The id of the customer to whom every request belongs. It cannot be read back.",
    }),
    defineField("open_variables", "Names that a request may still send", createCommaListInput()),
    ...createBudgetFields(),
  ],
};

/** The server searches, because an organisation can have too many keys to load. */
async function renderKeyList({ name_prefix }) {
  return [
    renderFilters("#/keys", FILTERS, { name_prefix }),
    await renderRecordList(keyResource, {
      fetchPage: createPageFetcher("/keys", { name_prefix }),
      getSearchText: undefined,
      emptyState: createElement("p.muted", "No key matches. The search is case-sensitive."),
    }),
  ];
}

function isExpired(key) {
  return Boolean(key.expires_at) && Date.parse(key.expires_at) <= Date.now();
}

function listBindings(key) {
  return [...Object.keys(key.tool_variables ?? {}), ...(key.end_user ? ["end user"] : [])];
}

/** Resolves to true if `changes` unbinds nothing, or if the user confirms them. */
async function confirmUnbinding(record, changes) {
  const remainingNames = listBindings({ ...record, ...changes });
  const removedNames = listBindings(record).filter((name) => !remainingNames.includes(name));
  if (!removedNames.length) return true;
  const confirmationText = remainingNames.length
    ? "The key's requests will no longer carry the stored value."
    : "The key will have no bound values, so whoever holds it can send any value.";
  return confirmAction(`Unbind ${removedNames.join(", ")}?`, confirmationText, "Unbind");
}
