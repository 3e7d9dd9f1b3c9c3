// The editor for the issuers of end users' tokens.

import { createCommaListInput, createLineListInput, createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { createRowsInput, objectToRows, rowsToObject } from "../inputs/rows.js";
import { createElement } from "../lib/dom.js";
import { renderChips } from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import {
  createBudgetFields,
  createPermissionFields,
  renderBudgetSummary,
} from "./caller_policy.js";
import { createDescriptionField, createNameField } from "./common.js";

const claimBindingsInput = createRowsInput({
  itemName: "variable",
  columns: [
    defineField("name", "Variable", createTextInput("account_id")),
    defineField("claim", "Claim", createTextInput("tenant.id")),
  ],
  toRows: (object) => objectToRows(object, (claim) => ({ claim })),
  fromRows: (rows) =>
    rowsToObject(rows, ({ claim }) => {
      if (!claim) throw new Error("Enter a claim, or remove the row.");
      return claim;
    }),
});

/** @type {import("./editor.js").Resource} */
export const issuerResource = {
  url: "/issuers",
  title: "Issuers",
  itemName: "issuer",
  icon: "badge",
  subtitle: "Identity providers whose tokens your customers send in place of a key.",
  emptyHint: "Accept your customers' JWTs, and bind their claims to call variables.",
  deleteWarning: "Its tokens are rejected at once, and so are the runs that they queued.",
  defaults: { policy: { tools: ["*"] } },
  confirmSave: confirmUnbinding,
  columns: {
    Issuer: (row) => createElement("code", row.issuer),
    Audience: (row) => row.audience,
    "Bound variables": (row) => renderChips(Object.keys(row.variables), "None"),
    Budget: renderBudgetSummary,
  },
  fields: [
    "General",
    createNameField("customers"),
    createDescriptionField(),
    "Tokens",
    defineField("issuer", "Issuer URL", createTextInput("https://id.example.com"), {
      halfWidth: true,
      help: "The iss of its tokens.",
    }),
    defineField("audience", "Audience", createTextInput(), {
      halfWidth: true,
      help: "A value that their aud must contain.",
    }),
    defineField("jwks_uri", "URL of the signing keys", createTextInput("From its metadata"), {
      halfWidth: true,
    }),
    defineField("subject_claim", "Claim with the end user's id", createTextInput("sub"), {
      halfWidth: true,
    }),
    defineField("oauth_scopes", "Scopes that MCP clients request", createLineListInput(), {
      help: "One on each line.",
    }),
    "Variables",
    defineField("variables", "Bound to claims", claimBindingsInput),
    defineField("open_variables", "Names that a request may send", createCommaListInput()),
    "Permissions",
    ...createPermissionFields("Default: none"),
    ...createBudgetFields(),
  ],
};

async function confirmUnbinding(record, { variables = record.variables }) {
  const removedNames = Object.keys(record.variables).filter(
    (name) => !Object.hasOwn(variables, name),
  );
  if (!removedNames.length) return true;
  const confirmationText = "Requests will no longer carry the value of the token's claim.";
  return confirmAction(`Unbind ${removedNames.join(", ")}?`, confirmationText, "Unbind");
}
