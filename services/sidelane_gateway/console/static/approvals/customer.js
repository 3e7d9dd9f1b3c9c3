// On whose behalf a held call or job runs.

import { createElement } from "../lib/dom.js";
import { renderChips, renderDescriptionList } from "../ui/components.js";
import { renderExactJson } from "./exact_text.js";

/** Returns null if the request has no end user and no variables. */
export function renderCustomer(endUser, variables, secretNames = []) {
  const hasVariables = Object.keys(variables ?? {}).length > 0;
  if (!(endUser || hasVariables || secretNames.length)) return null;
  return [
    hasVariables && renderExactJson(variables),
    renderDescriptionList({
      "End user": endUser && createElement("code", endUser),
      "Secret variables": secretNames.length > 0 && renderChips(secretNames),
    }),
  ];
}
