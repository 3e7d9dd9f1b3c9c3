// Shared UI components.

import { createElement } from "../lib/dom.js";
import { formatJson } from "../lib/json.js";
import { hasPermission } from "../lib/session.js";
import { renderIcon } from "./icons.js";

const STATUSES_BY_VARIANT = {
  success: ["ok", "completed", "success", "ready", "passed", "active"],
  danger: ["error", "failed", "abandoned", "rejected"],
  warning: ["refused", "warning", "approve", "awaiting_approval", "expired"],
  info: ["running", "queued", "pending"],
};

/**
 * @param {object} header
 * @param {string} header.title
 * @param {unknown} [header.subtitle]
 * @param {string[]} [header.backLink] The `[text, href]` of the parent page.
 * @param {unknown} [header.status]
 * @param {unknown} [header.actions]
 * @param {...unknown} content
 */
export function renderPage({ title, subtitle, backLink, status, actions }, ...content) {
  const heading = createElement(
    "div",
    backLink && createElement("a.back-link", { href: backLink[1] }, backLink[0]),
    createElement(".title", createElement("h1", { tabindex: -1 }, title), status),
    subtitle && createElement("p.muted", subtitle),
  );
  return createElement(
    ".page",
    createElement("header.page-header", heading, createElement(".actions", actions)),
    content,
  );
}

export function renderCard(title, ...content) {
  return createElement("section.card", title && createElement("h2", title), content);
}

export function renderBadge(
  status,
  text = status === "awaiting_approval" ? "awaits approval" : status,
) {
  const variant =
    Object.keys(STATUSES_BY_VARIANT).find((name) => STATUSES_BY_VARIANT[name].includes(status)) ??
    "neutral";
  return status && createElement(`span.badge.${variant}`, text);
}

export function renderChips(names, emptyText = "") {
  if (!names?.length) return createElement("span.muted", emptyText);
  return createElement(
    "span.chips",
    names.map((name) => createElement("code.chip", name)),
  );
}

export function renderCodeBlock(value) {
  return createElement(
    "pre.code",
    { tabindex: 0 },
    typeof value === "string" ? value : formatJson(value),
  );
}

export function renderAlert(variant, ...content) {
  return createElement(
    `.alert.${variant}`,
    { role: variant === "danger" ? "alert" : "status" },
    content,
  );
}

export function renderEmptyState(iconName, title, hint, action) {
  return createElement(
    ".empty-state",
    renderIcon(iconName),
    createElement("h2", title),
    createElement("p.muted", hint),
    action,
  );
}

/** Renders a `<dl>`. Entries with an empty value are omitted. */
export function renderDescriptionList(valuesByLabel) {
  const entries = Object.entries(valuesByLabel).filter(([, value]) => value || value === 0);
  return createElement(
    "dl.description-list",
    entries.map(([label, value]) =>
      createElement("div", createElement("dt", label), createElement("dd", value)),
    ),
  );
}

/**
 * @typedef {Record<string, (row: any, index: number) => unknown>} Columns Cell renderers by heading.
 */

/**
 * @param {Columns} columns
 * @param {unknown[]} rows
 */
export function renderTable(columns, rows) {
  const columnEntries = Object.entries(columns);
  const headerCells = columnEntries.map(([label]) => createElement("th", { scope: "col" }, label));
  const bodyRows = rows.map((row, index) =>
    createElement(
      "tr",
      columnEntries.map(([label, renderCell]) =>
        createElement("td", { "data-label": label }, [renderCell(row, index)]),
      ),
    ),
  );
  return createElement(
    ".table",
    createElement(
      "table",
      createElement("thead", createElement("tr", headerCells)),
      createElement("tbody", bodyRows),
    ),
  );
}

export function renderLink(href, text, classNames = "") {
  return createElement(`a${classNames}`, { href }, text);
}

export function showToast(text, variant = "success") {
  const node = renderAlert(variant, text);
  document.querySelector(".toasts")?.append(node);
  setTimeout(() => node.remove(), variant === "danger" ? 10_000 : 4000);
}

/** The button ignores clicks while `action` is running, and shows its error as a toast. */
export function renderButton(content, action, classNames = "") {
  const node = createElement(`button.button${classNames}`, { type: "button" }, content);
  node.addEventListener("click", () =>
    runWithBusyState(node, action, (error) => showToast(error.message, "danger")),
  );
  return node;
}

/** Returns `content` only if the user has `permission`. See `hasPermission`. */
export function renderIfPermitted(permission, content) {
  return hasPermission(permission) && content;
}

/** Renders nothing outside a secure context, where `navigator.clipboard` does not exist. */
export function renderCopyButton(getText) {
  const copyText = async () => {
    await navigator.clipboard.writeText(getText());
    showToast("Copied.");
  };
  return navigator.clipboard && renderButton("Copy", copyText);
}

export function renderIconButton(iconName, label, action) {
  const node = renderButton(renderIcon(iconName), action, ".ghost.square");
  node.ariaLabel = node.title = label;
  return node;
}

export async function runWithBusyState(node, action, onError) {
  if (node.ariaBusy) return;
  node.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    onError(error);
  } finally {
    node.ariaBusy = null;
  }
}

/** Each element of `tabs` is `[text, href, isCurrent]`. */
export function renderTabs(tabs) {
  const renderTab = ([text, href, isCurrent]) =>
    createElement("a", { href, "aria-current": isCurrent && "true" }, text);
  return createElement(".tabs", tabs.map(renderTab));
}

/** `onChange` receives a predicate that tests whether a string contains the search term. */
export function renderSearchBox(onChange) {
  const oninput = () => {
    const searchTerm = input.value.trim().toLowerCase();
    onChange((text) => text.toLowerCase().includes(searchTerm));
  };
  const input = createElement("input.search-box", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput,
  });
  return input;
}
