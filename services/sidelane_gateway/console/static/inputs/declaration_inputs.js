// Inputs shared by declaration editors: install values, call variables and authentication.

import { getJson } from "../lib/api.js";
import { isJsonEqual, isPlainObject, omitNulls } from "../lib/json.js";
import {
  createAutocompleteInput,
  createCheckbox,
  createCommaListInput,
  createJsonInput,
  createSecretInput,
  createSelect,
  createTextInput,
  createVerbatimInput,
  parseAsType,
} from "./basic.js";
import { createFieldGroup, defineField, keepUnshownKeys } from "./group.js";
import { createRowsInput, objectToRows, rowsToObject } from "./rows.js";

const SCALAR_TYPES = ["string", "number", "integer", "boolean"];
const NAME_FIELD = defineField("name", "Name", createTextInput());
const DESCRIPTION_FIELD = defineField("description", "Description", createTextInput());

const isSecret = (getFieldValue) => getFieldValue("type") === "secret";
const isPlain = (getFieldValue) => !isSecret(getFieldValue);
const createTypeColumn = (allowSecrets) =>
  defineField(
    "type",
    "Type",
    createSelect(allowSecrets ? [...SCALAR_TYPES, "secret"] : SCALAR_TYPES),
  );
const VALUE_COLUMNS = [
  defineField("value", "Value", createVerbatimInput(), { isVisible: isPlain }),
  defineField("secret", "Secret value", createSecretInput(), { isVisible: isSecret }),
];
const parseRowValue = (row) =>
  row.type === "secret" ? row.secret : parseAsType(row.type, row.value);

export async function fetchNames(url) {
  const names = [];
  let cursor;
  do {
    const page = await getJson(url, { cursor, limit: 1000 });
    names.push(...page.data.map((entry) => entry.name));
    cursor = page.next_cursor;
  } while (cursor);
  return names;
}

export const createNameInput = (url, placeholder) =>
  createAutocompleteInput(() => fetchNames(url), placeholder);

export const createToolNameInput = () => createNameInput("/tools", "api__orders");

export const createKeyValueInput = (itemName) =>
  createRowsInput({
    itemName,
    columns: [NAME_FIELD, defineField("value", "Value", createVerbatimInput())],
    toRows: (object) => objectToRows(object, (value) => ({ value })),
    fromRows: (rows) => rowsToObject(rows, (row) => row.value),
  });

export const createInstallValuesInput = ({ allowSecrets }) =>
  createRowsInput({
    itemName: "install value",
    columns: [NAME_FIELD, createTypeColumn(allowSecrets), ...VALUE_COLUMNS, DESCRIPTION_FIELD],
    toRows: (object) => objectToRows(object, (entry) => ({ ...entry, secret: entry })),
    fromRows: (rows) =>
      rowsToObject(rows, (row) => ({
        type: row.type,
        value: parseRowValue(row),
        description: row.description ?? "",
      })),
  });

export const createCallVariablesInput = ({ allowSecrets }) =>
  createRowsInput({
    itemName: "call variable",
    columns: [
      NAME_FIELD,
      createTypeColumn(allowSecrets),
      DESCRIPTION_FIELD,
      defineField("default", "Default", createVerbatimInput(), { isVisible: isPlain }),
      defineField("enum", "One of", createCommaListInput("eu, us"), { isVisible: isPlain }),
      defineField("required", "Required", (required) => createCheckbox()(required ?? true)),
    ],
    toRows: (schema) =>
      objectToRows(schema.properties, (entry, name) => ({
        ...entry,
        type: entry["x-secret"] ? "secret" : entry.type,
        required: schema.required?.includes(name) ?? false,
      })),
    fromRows: (rows, previousSchema) => ({
      type: "object",
      properties: rowsToObject(rows, (row) =>
        buildVariableSchema(row, previousSchema?.properties[row.name] ?? {}),
      ),
      required: rows.filter((row) => row.required).map((row) => row.name),
    }),
  });

/**
 * Preserves what a row cannot represent from `previousSchema`: the title, an empty default, and
 * enum values that contain a comma.
 */
function buildVariableSchema(row, previousSchema) {
  const annotations = { title: previousSchema.title ?? null, description: row.description };
  if (row.type === "secret") return omitNulls({ type: "string", "x-secret": true, ...annotations });
  const isEnumUnchanged =
    row.type === previousSchema.type &&
    isJsonEqual(row.enum, createCommaListInput()(previousSchema.enum).read());
  const choices = isEnumUnchanged
    ? previousSchema.enum
    : row.enum?.map((choice) => parseAsType(row.type, choice));
  const hasDefault = row.default !== "" || previousSchema.default === "";
  const defaultValue = hasDefault ? parseAsType(row.type, row.default) : null;
  return omitNulls({
    type: row.type,
    ...annotations,
    enum: choices ?? null,
    default: defaultValue,
  });
}

/**
 * Edits values of call variables. A stored secret arrives as `{has_value}` and reads as
 * `KEEP_SECRET`.
 */
export const createVariableValuesInput = () =>
  createRowsInput({
    itemName: "value",
    columns: [NAME_FIELD, createTypeColumn(true), ...VALUE_COLUMNS],
    toRows: (object) => objectToRows(object, buildValueRow),
    fromRows: (rows) =>
      rowsToObject(
        rows.filter((row) => (row.secret ?? row.value ?? "") !== ""),
        parseRowValue,
      ),
  });

function buildValueRow(value) {
  if (!isPlainObject(value))
    return { value, type: typeof value === "object" ? "number" : typeof value };
  return { type: value.has_value || value["x-secret"] ? "secret" : value.type, secret: value };
}

/** Returns one field, nested under `root`, for each property of the JSON Schema `schema`. */
export function createSchemaFields(root, schema) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const requiredHint = schema.required?.includes?.(name) ? "Required." : "";
    const help = [property.description, requiredHint].filter(Boolean).join(" ");
    return defineField(`${root}.${name}`, name, createPropertyInput(property), {
      help,
      path: [root, name],
    });
  });
}

function createPropertyInput(property) {
  if (property["x-secret"]) return createSecretInput();
  if (property.enum) return createSelect([...new Set([null, ...property.enum])]);
  // An empty input omits the value, so a nullable type needs no input of its own.
  const types = [property.type].flat().filter((name) => name !== "null");
  const type = types.length === 1 ? types[0] : null;
  if (type === "boolean") return createSelect([null, true, false]);
  if (!SCALAR_TYPES.includes(type)) return createJsonInput("JSON", 2);
  return (value) => {
    const { node, read } = createVerbatimInput(property.default)(value);
    return { node, read: () => (read() === "" ? null : parseAsType(type, read())) };
  };
}

const SHARED_AUTH_TYPES = {
  bearer: "Bearer token",
  api_key: "Key in a header",
  basic: "Username and password",
  oauth2_client_credentials: "OAuth 2 client credentials",
};
const PER_USER_AUTH_TYPES = {
  oauth2_token_exchange: "Each user's token, by token exchange",
  oauth2_user: "Each user's connected account",
};
const GRANTS = { token_exchange: "RFC 8693", on_behalf_of: "Microsoft Entra on-behalf-of" };

const showForAuthType = (...types) => ({
  halfWidth: true,
  isVisible: (getFieldValue) => types.includes(getFieldValue("type")),
});
const FOR_TOKEN_ENDPOINT = showForAuthType("oauth2_client_credentials", "oauth2_token_exchange");
const FOR_TOKEN_EXCHANGE = showForAuthType("oauth2_token_exchange");

const AUTH_FIELDS = [
  defineField("token", "Token", createSecretInput(), showForAuthType("bearer")),
  defineField("header", "Header", createTextInput("X-Api-Key"), showForAuthType("api_key")),
  defineField("value", "Key", createSecretInput(), showForAuthType("api_key")),
  defineField("username", "Username", createTextInput(), showForAuthType("basic")),
  defineField("password", "Password", createSecretInput(), showForAuthType("basic")),
  defineField("token_url", "Token URL", createTextInput(), FOR_TOKEN_ENDPOINT),
  defineField("scope", "Scope", createTextInput(), FOR_TOKEN_ENDPOINT),
  defineField("client_id", "Client id", createTextInput(), FOR_TOKEN_ENDPOINT),
  defineField("client_secret", "Client secret", createSecretInput(), FOR_TOKEN_ENDPOINT),
  defineField("audience", "Audience", createTextInput(), FOR_TOKEN_ENDPOINT),
  defineField("resource", "Resource", createTextInput(), FOR_TOKEN_ENDPOINT),
  defineField("grant", "Grant", createSelect(GRANTS), FOR_TOKEN_EXCHANGE),
  defineField(
    "subject_token_type",
    "Type of the user's token",
    createSelect(["access_token", "jwt", "id_token"]),
    FOR_TOKEN_EXCHANGE,
  ),
  defineField(
    "oauth_client",
    "OAuth client",
    createNameInput("/oauth_clients"),
    showForAuthType("oauth2_user"),
  ),
];

export const createAuthInput =
  ({ noneLabel = "None", allowPerUser = true } = {}) =>
  (value) => {
    const types = {
      none: noneLabel,
      ...SHARED_AUTH_TYPES,
      ...(allowPerUser && PER_USER_AUTH_TYPES),
    };
    const fields = [defineField("type", "Kind", createSelect(types)), ...AUTH_FIELDS];
    const group = createFieldGroup(fields)(value);
    return { ...group, read: () => keepUnshownKeys(value, omitNulls(group.read()), fields) };
  };
