// Unsaved edits of a form's values.

import { cloneJson, isJsonEqual } from "../lib/json.js";
import { trackEdits } from "../lib/unsaved_edits.js";

/** Makes leaving ask first if the user changed `values`. Returns a function that marks them saved. */
export function trackValueEdits(node, values) {
  let savedValues;
  // Options are selected automatically while a form loads, so the baseline is taken on first use.
  for (const type of ["input", "click"])
    node.addEventListener(type, () => (savedValues ??= cloneJson(values)), { capture: true });
  trackEdits(node, () => Boolean(savedValues) && !isJsonEqual(values, savedValues));
  return () => {
    savedValues = cloneJson(values);
  };
}
