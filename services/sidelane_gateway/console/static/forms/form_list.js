// The forms that the user can access, as tiles grouped by category.

import { callFormTool, encodePath } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import {
  renderAlert,
  renderBadge,
  renderEmptyState,
  renderPage,
  renderSearchBox,
} from "../ui/components.js";
import { renderIcon } from "../ui/icons.js";

export async function fetchFormNames() {
  return (await callFormTool("list_forms", {})).forms.map((form) => form.name);
}

export async function renderFormListPage() {
  const { forms, errors = [] } = await callFormTool("list_forms", {});
  const header = { title: "Forms", subtitle: "Fill one in, check its payload, and launch it." };
  const loadErrorAlerts = errors.map(({ file, line, message }) =>
    renderAlert("warning", `${file}, line ${line}: ${message}`),
  );
  if (!forms.length) {
    const hint =
      "Forms are files in the directory that SIDELANE_FORMS_DIR names. Each lists the roles that may use it.";
    return renderPage(
      header,
      loadErrorAlerts,
      renderEmptyState("form", "No forms for you yet", hint),
    );
  }
  const body = createElement(".stack");
  const renderMatches = (matchesFilter) => {
    const matchingForms = forms.filter((form) => matchesFilter(`${form.name} ${form.description}`));
    setChildren(
      body,
      matchingForms.length
        ? renderCategories(matchingForms)
        : createElement("p.muted", "Nothing matches."),
    );
  };
  renderMatches(() => true);
  return renderPage(header, loadErrorAlerts, renderSearchBox(renderMatches), body);
}

function renderCategories(forms) {
  const getCategories = (form) => (form.categories.length ? form.categories : ["Default"]);
  return [...new Set(forms.flatMap(getCategories))].toSorted().map((category) => {
    const tiles = forms.filter((form) => getCategories(form).includes(category)).map(renderTile);
    return createElement(
      "section.stack.compact",
      createElement("h2", category.replaceAll("/", " / ")),
      createElement(".tiles", tiles),
    );
  });
}

function renderTile(form) {
  return createElement(
    "a.card.tile",
    { href: encodePath`#/forms/${form.name}` },
    createElement(
      ".actions",
      renderIcon("form"),
      createElement("strong", form.name),
      form.enableForChat && renderBadge("chat"),
    ),
    createElement("p.muted", form.description),
  );
}
