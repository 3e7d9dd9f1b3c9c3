// The number of pending approvals in the menu.

import { createElement, setChildren } from "../lib/dom.js";
import { hasPermission } from "../lib/session.js";
import { refreshPeriodically } from "../ui/refresh.js";

const MAX_DISPLAYED_COUNT = 99;
const REFRESH_MILLISECONDS = 10_000;

const countNode = createElement("span.menu-count");
let latestRequestId = 0;

export function renderApprovalCount() {
  refreshApprovalCount();
  refreshPeriodically(countNode, refreshApprovalCount, {
    getDelay: () => REFRESH_MILLISECONDS,
    signal: new AbortController().signal,
  });
  return countNode;
}

export async function refreshApprovalCount() {
  const requestId = ++latestRequestId;
  const [calls, jobs] = await Promise.all([
    hasPermission("approve") && fetchQuietly("/approvals/count"),
    hasPermission("get_job") &&
      fetchQuietly(`/api/v2/job/approvals?records=${MAX_DISPLAYED_COUNT + 1}`),
  ]);
  if (requestId !== latestRequestId) return;
  const count = (calls?.pending ?? 0) + (jobs?.count ?? 0);
  setChildren(countNode, count > MAX_DISPLAYED_COUNT ? `${MAX_DISPLAYED_COUNT}+` : count || "");
}

/** Unlike `getJson`, it never interrupts the user with the sign-in page. Returns null on failure. */
function fetchQuietly(url) {
  return fetch(url, { headers: { "x-sidelane-console": "1" }, cache: "no-store" })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
}
