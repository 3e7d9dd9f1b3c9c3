// Editors for users, form credentials and organisations.

import {
  createJsonInput,
  createLineListInput,
  createNumberInput,
  createSecretInput,
  createSelect,
  createTextInput,
} from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { deleteResource, encodePath, readJsonBody } from "../lib/api.js";
import { session } from "../lib/session.js";
import { PASSWORD_HELP, showPasswordDialog } from "../pages/password.js";
import { renderAlert, renderButton, renderChips, showToast } from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import { createDescriptionField, createNameField } from "./common.js";
import { createRevokeButton } from "./revoke_user.js";

const HALF_WIDTH = { halfWidth: true };

const ROLES = {
  forms: "Forms: fills in forms",
  viewer: "Viewer: only reads traces, runs and the audit",
  auditor: "Auditor: fills in forms, and reads what a viewer does",
  developer: "Developer: also calls every tool",
  manager: "Manager: also changes everything",
  none: "None: cannot sign in",
};

/** @type {import("./editor.js").Resource} */
export const userResource = {
  url: "/users",
  title: "Users",
  itemName: "user",
  icon: "user",
  subtitle: "People who sign in. Those of your identity provider appear after their first visit.",
  emptyHint: "Add someone with a password, or set up OpenID Connect.",
  deleteWarning: "Keys that act as this user are revoked. Other keys that they created stay.",
  columns: { Role: (row) => row.role, Groups: (row) => renderChips(row.groups, "None") },
  confirmSave: confirmOwnDemotion,
  renderActions: (record) => [
    isOwnPasswordAccount(record.name) && renderButton("Change password", showPasswordDialog),
    renderButton("Revoke created keys", () => revokeCreatedKeys(record)),
    createRevokeButton(record),
  ],
  renderDetails: (record) =>
    record.name.startsWith("oidc:") &&
    renderAlert(
      "warning",
      "Change this role and these groups at the provider. Its next token sets them.",
    ),
  fields: [
    "Account",
    defineField("username", "Username", createTextInput(), HALF_WIDTH),
    defineField("password", "Password", createSecretInput({ removable: true }), {
      halfWidth: true,
      help: PASSWORD_HELP,
      // Setting one's own password here would end the current session.
      isVisible: (getFieldValue) => !isOwnPasswordAccount(getFieldValue("username")),
    }),
    defineField("role", "Role", createSelect(ROLES)),
    defineField("groups", "Groups", createLineListInput("local/operators"), {
      help: "One on each line. The forms' config file gives roles to groups.",
    }),
  ],
};

function isOwnPasswordAccount(username) {
  return session.has_password && username === session.name;
}

async function confirmOwnDemotion(user, { role }) {
  if (user.id !== session.id || !role) return true;
  const confirmationText = "You will lose access to this page. Only a manager can undo that.";
  return confirmAction("Change your own role?", confirmationText, "Change");
}

async function revokeCreatedKeys(user) {
  const confirmationText =
    "They stop working at once, and so do the keys that were created with them.";
  if (
    !(await confirmAction(`Revoke the keys that ${user.name} created?`, confirmationText, "Revoke"))
  )
    return;
  const { revoked } = await deleteResource(encodePath`/users/${user.id}/keys`).then(readJsonBody);
  showToast(`Keys revoked: ${revoked.length}.`);
}

/** Reads as true, false, or null for the API's default. */
function createTlsInput(secure) {
  const labels = { null: "Unless the host is local", true: "Always", false: "Never" };
  const { node, read } = createSelect(labels)(String(secure ?? null));
  return { node, read: () => JSON.parse(read()) };
}

/** @type {import("./editor.js").Resource} */
export const credentialResource = {
  url: "/credentials",
  title: "Credentials",
  itemName: "credential",
  icon: "lock",
  subtitle: "Credentials that forms and playbooks use by name.",
  emptyHint: "Store the credential of a database or an API that a form looks things up in.",
  columns: { User: (row) => row.user, Host: (row) => row.host },
  fields: [
    "Login",
    createNameField("inventory"),
    createDescriptionField(),
    defineField("user", "User", createTextInput(), HALF_WIDTH),
    defineField("password", "Password", createSecretInput({ removable: true }), HALF_WIDTH),
    defineField("host", "Host", createTextInput(), HALF_WIDTH),
    defineField("port", "Port", createNumberInput(), HALF_WIDTH),
    "Database",
    defineField("db_type", "Kind", createTextInput("postgres"), HALF_WIDTH),
    defineField("db_name", "Database name", createTextInput(), HALF_WIDTH),
    defineField("secure", "Require verified TLS", createTlsInput),
  ],
};

/** @type {import("./editor.js").Resource} */
export const organizationResource = {
  url: "/organizations",
  title: "Organisations",
  itemName: "organisation",
  icon: "building",
  subtitle: "Each has its own tools, keys and audit.",
  deleteWarning: "Its keys and declarations go with it, and its name cannot be used again.",
  returnsKey: true,
  columns: {},
  fields: [
    "General",
    createNameField("acme"),
    createDescriptionField(),
    defineField(
      "allowed_issuers",
      "Allowed issuers",
      createJsonInput('[{"issuer": "https://login.example.com", "audience": "shop"}]'),
      { help: "The issuers and audiences whose end users' tokens it may accept." },
    ),
  ],
};
