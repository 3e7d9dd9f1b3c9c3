// List filters. Their values are stored in the URL, so a filtered list can be linked to.

import { createSelect } from "../inputs/basic.js";
import { renderForm } from "../inputs/group.js";
import { appendQuery } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { navigateTo } from "../lib/router.js";

export function createFilterSelect(choices) {
  return createSelect({
    "": "Any",
    ...Object.fromEntries(choices.map((choice) => [choice, choice])),
  });
}

/** `fixedQuery` has the parameters of the URL that are not among `fields`, and must be kept. */
export function renderFilters(href, fields, query, fixedQuery = {}) {
  const submit = (values) => navigateTo(appendQuery(href, { ...fixedQuery, ...values }));
  return createElement(
    ".filters",
    renderForm({ fields, values: query, submitLabel: "Filter", submit }),
  );
}
