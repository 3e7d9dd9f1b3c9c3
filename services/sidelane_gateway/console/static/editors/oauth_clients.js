// The editor for the OAuth clients through which end users connect their accounts.

import {
  createLineListInput,
  createSecretInput,
  createSelect,
  createTextInput,
} from "../inputs/basic.js";
import { createKeyValueInput, createNameInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { appendQuery } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import {
  renderCard,
  renderChips,
  renderDescriptionList,
  renderIfPermitted,
  renderLink,
} from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";
import { createDescriptionField, createNameField } from "./common.js";

const HALF_WIDTH = { halfWidth: true };
const CONFIRMATION_TYPES = { application: "Your application", issuer: "A sign-in at an issuer" };
// A stored grant is valid only for the values that these had when it was issued.
const SERVER_FIELDS = ["resource", "authorization_server", "token_url", "client_id"];

const defineConfirmationField = (type, name, label, input) =>
  defineField(`confirmation.${name}`, label, input, {
    halfWidth: type === "issuer",
    isVisible: (getFieldValue) => getFieldValue("confirmation.type") === type,
  });

/** @type {import("./editor.js").Resource} */
export const oauthClientResource = {
  url: "/oauth_clients",
  title: "OAuth clients",
  itemName: "OAuth client",
  icon: "link",
  subtitle: "How end users connect their own accounts at an API or an MCP server.",
  emptyHint: "Add a client, then choose it in a tool's authentication.",
  deleteWarning: "Its end users' connections are deleted too.",
  confirmSave: confirmServerChange,
  columns: {
    "Tokens are sent to": (row) => renderChips(row.origins.length ? row.origins : [row.resource]),
    "Confirmed by": (row) => CONFIRMATION_TYPES[row.confirmation.type],
  },
  renderActions: ({ name }) =>
    renderIfPermitted(
      "read",
      renderLink(appendQuery("#/connections", { oauth_client: name }), "Connections", ".button"),
    ),
  renderDetails: ({ redirect_uri: serverUri, issuer_redirect_uri: issuerUri }) =>
    serverUri &&
    renderCard(
      "Redirect URIs to register",
      Object.entries({ "At the authorization server": serverUri, "At the issuer": issuerUri }).map(
        ([label, uri]) => uri && renderDescriptionList({ [label]: createElement("code", uri) }),
      ),
    ),
  fields: [
    "General",
    createNameField("crm"),
    createDescriptionField(),
    "Upstream",
    defineField("resource", "Resource", createTextInput("https://mcp.example.com/mcp"), {
      help: "An MCP server's URL is enough: the rest is discovered, and a client is registered.",
    }),
    defineField("origins", "Origins", createLineListInput("https://api.example.com"), {
      help: "Where tokens may be sent, one on each line. By default, the resource's origin.",
    }),
    defineField("authorization_server", "Authorization server", createTextInput(), HALF_WIDTH),
    defineField("scope", "Scope", createTextInput(), HALF_WIDTH),
    defineField("client_id", "Client id", createTextInput(), HALF_WIDTH),
    defineField(
      "client_secret",
      "Client secret",
      createSecretInput({ removable: true }),
      HALF_WIDTH,
    ),
    defineField(
      "authorization_params",
      "Authorization parameters",
      createKeyValueInput("parameter"),
    ),
    "Endpoints, for a server without metadata",
    defineField("authorization_url", "Authorization URL", createTextInput(), HALF_WIDTH),
    defineField("token_url", "Token URL", createTextInput(), HALF_WIDTH),
    defineField("revocation_url", "Revocation URL", createTextInput(), HALF_WIDTH),
    "In the browser",
    defineField("confirmation.type", "Confirmed by", createSelect(CONFIRMATION_TYPES), {
      help: "Who confirms that the person in the browser is the end user of the link.",
    }),
    defineConfirmationField(
      "application",
      "url",
      "Confirmation page",
      createTextInput("https://app.example.com/confirm"),
    ),
    defineConfirmationField("issuer", "issuer", "Issuer", createNameInput("/issuers")),
    defineConfirmationField("issuer", "scope", "Scope at the issuer", createTextInput("openid")),
    defineConfirmationField("issuer", "client_id", "Client id at the issuer", createTextInput()),
    defineConfirmationField(
      "issuer",
      "client_secret",
      "Client secret at the issuer",
      createSecretInput({ removable: true }),
    ),
    defineField("return_url", "Page to open once connected", createTextInput()),
  ],
};

async function confirmServerChange(record, changes) {
  if (!SERVER_FIELDS.some((name) => Object.hasOwn(changes, name))) return true;
  const confirmationText = "Every end user of this client must connect their account again.";
  return confirmAction(
    `Change the server or client of ${record.name}?`,
    confirmationText,
    "Change",
  );
}
