// Retains the passwords and files that the user entered when the assistant corrects a proposal.

import { isJsonEqual, isPlainObject } from "../lib/json.js";
import { getFieldDefinitions } from "./wizard.js";

const PRIVATE_TYPES = new Set(["password", "file"]);

/** Copies the passwords and files of `source` into `target`, in rows and wizard steps too. */
export function copyPrivateValues(form, source, target, definitions = getFieldDefinitions(form)) {
  for (const definition of definitions) {
    const { name, type } = definition;
    if (source[name] === undefined) continue;
    const nestedDefinitions =
      definition.tableFields ??
      form.subforms?.find((subform) => subform.name === definition.subform)?.fields;
    if (PRIVATE_TYPES.has(type)) target[name] = source[name];
    else if (!nestedDefinitions) continue;
    else if (Array.isArray(source[name]) && Array.isArray(target[name]))
      copyToUnchangedRows(form, source[name], target[name], nestedDefinitions);
    else if (isPlainObject(source[name])) {
      const nestedTarget = target[name] ?? {};
      copyPrivateValues(form, source[name], nestedTarget, nestedDefinitions);
      // A correction that omits an optional step must not include it again.
      if (!definition.optional && Object.keys(nestedTarget).length) target[name] = nestedTarget;
    }
  }
}

/** Rows are matched by their other values, so that a password never moves to another row. */
function copyToUnchangedRows(form, sourceRows, targetRows, definitions) {
  const publicNames = definitions
    .filter(({ type }) => !PRIVATE_TYPES.has(type))
    .map(({ name }) => name);
  const unmatchedRows = sourceRows.filter(isPlainObject);
  for (const targetRow of targetRows.filter(isPlainObject)) {
    const index = unmatchedRows.findIndex((row) =>
      publicNames.every((name) => isJsonEqual(row[name], targetRow[name])),
    );
    if (index >= 0)
      copyPrivateValues(form, unmatchedRows.splice(index, 1)[0], targetRow, definitions);
  }
}
