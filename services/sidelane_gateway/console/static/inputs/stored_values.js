// The input for call variables that are sent as `tool_variables` and `tool_variable_secrets`.

import {
  createSecretInput,
  createSelect,
  createTextInput,
  createVerbatimInput,
  KEEP_SECRET,
  parseAsType,
} from "./basic.js";
import { defineField } from "./group.js";
import { createRowsInput, objectToRows, rowsToObject } from "./rows.js";

const isSecret = (getFieldValue) => getFieldValue("type") === "secret";

/** An unedited secret reads as `{storedName}`, so that renaming its row can be detected. */
function createRowSecretInput(value, row) {
  const input = createSecretInput()(value);
  const read = () => (input.read() === KEEP_SECRET ? { storedName: row.name } : input.read());
  return { ...input, read };
}

const COLUMNS = [
  defineField("name", "Name", createTextInput()),
  defineField("type", "Type", createSelect(["string", "number", "integer", "boolean", "secret"])),
  defineField("value", "Value", createVerbatimInput(), {
    isVisible: (getFieldValue) => !isSecret(getFieldValue),
  }),
  defineField("secret", "Secret value", createRowSecretInput, { isVisible: isSecret }),
];

/** Edits `{plain, secrets}`. An unedited stored secret reads as `KEEP_SECRET`. */
export function createValuesInput({ plain = {}, secrets = {} } = {}) {
  const toRows = () => [
    ...objectToRows(plain, (value) => ({ value, type: getTypeName(value) })),
    ...objectToRows(secrets, (storedSecret) => ({ type: "secret", secret: storedSecret })),
  ];
  const fromRows = (rows) => {
    const values = rowsToObject(rows, (row) => readRowValue(row, plain));
    const pickValues = (selectedRows) =>
      Object.fromEntries(selectedRows.map(({ name }) => [name, values[name]]));
    return {
      plain: pickValues(rows.filter((row) => row.type !== "secret")),
      secrets: pickValues(rows.filter((row) => row.type === "secret")),
    };
  };
  return createRowsInput({ itemName: "value", columns: COLUMNS, toRows, fromRows })({
    plain,
    secrets,
  });
}

/** Edits one object of values. Stored ones are write-only, so each is shown as a secret. */
export function createMergedValuesInput(storedValues) {
  const { node, read } = createValuesInput({ secrets: storedValues });
  const readMerged = () => {
    const { plain, secrets } = read();
    return { ...plain, ...secrets };
  };
  return { node, read: readMerged };
}

function readRowValue(row, storedPlain) {
  const storedName = row.secret?.storedName;
  if (storedName === row.name) return KEEP_SECRET;
  if (storedName) {
    throw new Error(`Enter the value again, or restore the name ${storedName} to keep the secret.`);
  }
  const value = row.secret ?? row.value ?? "";
  const isStoredEmptyString = row.type === "string" && storedPlain[row.name] === "";
  if (value === "" && !isStoredEmptyString) throw new Error("Enter a value, or remove the row.");
  return row.type === "secret" ? value : parseAsType(row.type, value);
}

/** An integer above `Number.MAX_SAFE_INTEGER` is parsed as a raw JSON object. */
function getTypeName(value) {
  return typeof value === "object" ? "number" : typeof value;
}
