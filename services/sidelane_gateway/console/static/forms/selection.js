// Client-side changes to the values of choice fields. The server never selects or removes an
// option.

import { isJsonEqual, toArray, toText } from "../lib/json.js";
import { getOptionLabel } from "./choices.js";

/**
 * Selects the first option for `__auto__`, and drops a choice that the user's own edit of a field
 * it depends on made invalid. Any other invalid choice stays in `values` and blocks the launch.
 */
export function createSelectionTracker(definitions, values) {
  const definitionsByName = new Map(definitions.map((definition) => [definition.name, definition]));
  // Why each field's value was changed automatically, by name. Cleared when the user edits it.
  const messages = new Map();
  const autoSelected = new Set();
  // The fields edited since the last rendered report, and each field's last loaded options.
  const editedNames = new Set();
  const previousOptions = new Map();

  function recordEdit(name) {
    editedNames.add(name);
    autoSelected.delete(name);
    messages.delete(name);
  }

  function recordRendered(report) {
    editedNames.clear();
    for (const entry of report.fields) {
      if (entry.options && !entry.error) previousOptions.set(entry.name, entry.options);
    }
  }

  function dependsOnEdit(name) {
    const ancestors = new Set(definitionsByName.get(name)?.dependsOn);
    for (const ancestor of ancestors) {
      for (const dependency of definitionsByName.get(ancestor)?.dependsOn ?? [])
        ancestors.add(dependency);
    }
    return !ancestors.isDisjointFrom(editedNames);
  }

  function dropInvalidChoices(entry) {
    const { name, label, invalidChoices } = entry;
    const isCausedByEdit =
      previousOptions.has(name) &&
      !isJsonEqual(previousOptions.get(name), entry.options) &&
      dependsOnEdit(name);
    const wasAutoSelected = autoSelected.delete(name);
    if (!isCausedByEdit && !wasAutoSelected) return false;
    const invalidKeys = new Set(invalidChoices.map(toText));
    const remaining = toArray(entry.value).filter((value) => !invalidKeys.has(toText(value)));
    if (remaining.length) values[name] = remaining;
    else delete values[name];
    // `__auto__` is expected to follow the fields that it depends on.
    if (wasAutoSelected && isCausedByEdit) return true;
    const labels = invalidChoices.map((value) =>
      getOptionLabel(value, definitionsByName.get(name)),
    );
    const outcome = remaining.length ? "changed" : "reset";
    messages.set(name, `${label} was ${outcome}. No longer available: ${labels.join(", ")}.`);
    return true;
  }

  /** Updates `values` for `report`, and returns whether they changed. */
  function reconcile(report) {
    // After a failed lookup, the options are incomplete and cannot be used to validate choices.
    const hasFailedLookup = report.fields.some((entry) => entry.lookupFailed);
    let hasChanged = false;
    for (const entry of report.fields) {
      if (entry.value === "__auto__" && entry.options?.length) {
        values[entry.name] = entry.options[0];
        autoSelected.add(entry.name);
        hasChanged = true;
      } else if (entry.invalidChoices?.length && !hasFailedLookup) {
        hasChanged = dropInvalidChoices(entry) || hasChanged;
      }
    }
    return hasChanged;
  }

  return { messages, recordEdit, recordRendered, reconcile };
}
