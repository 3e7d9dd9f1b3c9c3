// A paginated table.

import { getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { renderButton, renderSearchBox, renderTable, showToast } from "./components.js";
import { isInUse, refreshPeriodically, replaceKeepingFocus } from "./refresh.js";

const PAGE_SIZE = 50;
// More rows than this are not refreshed, because they would need several requests.
const MAX_REFRESHED_ROWS = 500;

/** Returns a `fetchPage` function for an endpoint that responds with `{data, next_cursor}`. */
export function createPageFetcher(url, query = {}) {
  return (cursor, limit) => getJson(url, { ...query, cursor, limit });
}

/**
 * The list refreshes itself by calling `fetchPage` again.
 * @param {object} options
 * @param {(cursor: any, limit: number) => Promise<any>} options.fetchPage
 * @param {import("./components.js").Columns} options.columns
 * @param {Node} options.emptyState Displayed if there are no rows.
 * @param {(row: any) => string} [options.getSearchText] Enables the search box.
 */
export async function renderList({ fetchPage, columns, emptyState, getSearchText }) {
  let { data: rows, next_cursor: cursor } = await fetchPage(null, PAGE_SIZE);
  let visibleCount = PAGE_SIZE;
  let matchesFilter;
  let loading = Promise.resolve();
  const body = createElement(".stack");

  async function loadRows(loadAll) {
    while (cursor) {
      const nextPage = await fetchPage(cursor, loadAll ? 1000 : PAGE_SIZE);
      rows = rows.concat(nextPage.data);
      cursor = nextPage.next_cursor;
      if (!loadAll) break;
    }
    renderRows();
  }

  async function refreshRows() {
    if (rows.length > MAX_REFRESHED_ROWS) return;
    const [previousRows, limit] = [rows, Math.max(rows.length, visibleCount)];
    const page = await fetchPage(null, Math.min(limit, MAX_REFRESHED_ROWS));
    const isTruncated = page.next_cursor && (page.data.length < rows.length || matchesFilter);
    if (rows !== previousRows || isTruncated || isInUse(body)) return;
    if (isJsonEqual(page.data, rows) && Boolean(page.next_cursor) === Boolean(cursor)) return;
    ({ data: rows, next_cursor: cursor } = page);
    renderRows();
  }

  function enqueueLoad(loadAll) {
    loading = loading
      .then(() => loadRows(loadAll))
      .catch((error) => showToast(error.message, "danger"));
    return loading;
  }

  function renderRows() {
    searchBox.hidden = !rows.length && !cursor;
    if (searchBox.hidden) return setChildren(body, emptyState);
    const matchingRows =
      getSearchText && matchesFilter
        ? rows.filter((row) => matchesFilter(getSearchText(row)))
        : rows;
    const showMore = () => {
      visibleCount += PAGE_SIZE;
      return enqueueLoad(false);
    };
    replaceKeepingFocus(
      body,
      matchingRows.length
        ? renderTable(columns, matchingRows.slice(0, visibleCount))
        : createElement("p.muted", "Nothing matches."),
      (cursor || matchingRows.length > visibleCount) &&
        createElement(".actions", renderButton("Show more", showMore)),
    );
  }

  const searchBox = renderSearchBox((predicate) => {
    matchesFilter = predicate;
    enqueueLoad(true);
  });
  renderRows();
  refreshPeriodically(body, () => (loading = loading.then(refreshRows).catch(() => {})));
  return createElement(".stack", getSearchText && searchBox, body);
}

/** Returns a `fetchPage` function for `rows` that are already loaded. */
export function createSinglePageFetcher(rows) {
  return async () => ({ data: rows });
}
