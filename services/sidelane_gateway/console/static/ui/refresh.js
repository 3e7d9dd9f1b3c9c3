// Periodic refresh of lists and statuses.

import { createElement, setChildren } from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { getPageSignal } from "../lib/router.js";

const REFRESH_MILLISECONDS = 5000;
const FOCUSABLE_SELECTOR = "a, button, input, select, textarea, summary, [tabindex]";
const SCROLLABLE_SELECTOR = ".table, .scrollable, pre";

/**
 * Calls `refresh` periodically until `signal` aborts, by default when the page is left. It pauses
 * while the tab is hidden or `node` is detached. A failed refresh is retried after the next delay.
 * @param {Node} node
 * @param {() => unknown} refresh
 * @param {{ getDelay?: () => number | undefined, signal?: AbortSignal }} [options]
 */
export function refreshPeriodically(node, refresh, { getDelay, signal = getPageSignal() } = {}) {
  let timer;
  let isRunning = false;
  const scheduleRefresh = () => {
    if (!signal.aborted) timer = setTimeout(runRefresh, getDelay?.() ?? REFRESH_MILLISECONDS);
  };
  async function runRefresh() {
    clearTimeout(timer);
    if (document.hidden || isRunning) return;
    isRunning = true;
    if (node.isConnected) await Promise.try(refresh).catch(() => {});
    isRunning = false;
    scheduleRefresh();
  }
  document.addEventListener("visibilitychange", runRefresh, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  scheduleRefresh();
}

/**
 * Returns an element with `render(data)`, which is rendered again when `fetchData()` changes.
 * @param {object} options
 * @param {() => Promise<any>} options.fetchData
 * @param {(data: any, refresh: () => Promise<void>) => unknown} options.render
 * @param {any} [options.data] The initial data, if it is already loaded.
 * @param {(data: any) => number | undefined} [options.getDelay] In milliseconds.
 */
export async function renderRefreshing({ fetchData, render, data, getDelay }) {
  data ??= await fetchData();
  const node = createElement(".stack");
  let requestCount = 0;
  async function refresh(isPeriodic = false) {
    const requestNumber = ++requestCount;
    const newData = await fetchData();
    if (requestNumber < requestCount || isJsonEqual(newData, data)) return;
    if (isPeriodic && isInUse(node)) return;
    replaceKeepingFocus(node, await render(newData, refresh));
    data = newData;
  }
  setChildren(node, await render(data, refresh));
  refreshPeriodically(node, () => refresh(true), { getDelay: () => getDelay?.(data) });
  return node;
}

/** Whether a refresh would lose selected text, a running action or the opener of a dialog. */
export function isInUse(node) {
  const selection = getSelection();
  return (
    Boolean(document.querySelector("dialog[open]") ?? node.querySelector("[aria-busy=true]")) ||
    (selection?.type === "Range" && node.contains(selection.anchorNode))
  );
}

/** Like `setChildren`, but restores the focus, scroll offsets and open `<details>` elements. */
export function replaceKeepingFocus(node, ...children) {
  const queryAll = (selector) => [...node.querySelectorAll(selector)];
  const focusIndex = queryAll(FOCUSABLE_SELECTOR).indexOf(document.activeElement);
  const focusKey = focusIndex >= 0 && getElementKey(document.activeElement);
  const openKeys = new Set(queryAll("details[open] > summary").map(getElementKey));
  const offsets = queryAll(SCROLLABLE_SELECTOR).map((area) => [area.scrollLeft, area.scrollTop]);
  setChildren(node, ...children);
  for (const summary of queryAll("details > summary")) {
    if (openKeys.has(getElementKey(summary))) summary.parentNode.open = true;
  }
  queryAll(SCROLLABLE_SELECTOR).forEach((area, index) => area.scrollTo(...(offsets[index] ?? [])));
  if (!focusKey) return;
  const candidates = queryAll(FOCUSABLE_SELECTOR);
  const match = [candidates[focusIndex], ...candidates].find(
    (candidate) => candidate && getElementKey(candidate) === focusKey,
  );
  // Without a match the container gets the focus, so that Enter cannot act on another row.
  if (!match) node.tabIndex = -1;
  (match ?? node).focus({ preventScroll: true });
}

/** Identifies an element across renders. Its row is `data-key`, or else the first link or cell. */
function getElementKey(element) {
  const row = element.closest("[data-key], tr");
  const rowKey =
    row?.dataset.key ?? row?.querySelector("a")?.href ?? row?.firstElementChild?.textContent;
  const label = element.href ?? element.ariaLabel ?? element.textContent;
  return JSON.stringify([rowKey, element.localName, label]);
}
