// Hash-based routing. The URL fragment contains names and ids, never a variable's value.

let pageController = new AbortController();

/** Returns a signal that aborts when the current page is left or reloaded. */
export function getPageSignal() {
  return pageController.signal;
}

/** Aborts the signal of the current page, and returns that of the next. */
export function resetPageSignal() {
  pageController.abort();
  pageController = new AbortController();
  return pageController.signal;
}

export function navigateTo(href) {
  if (location.hash === href) reloadRoute();
  else location.hash = href;
}

export function reloadRoute() {
  dispatchEvent(new Event("hashchange"));
}

/** Returns the first of `routes` that matches the URL. `params` are the segments matched by `*`. */
export function matchRoute(routes) {
  const [pathname, search] = location.hash.replace(/^#\/?/, "").split("?");
  const segments = pathname.split("/");
  for (const [pattern, renderPage] of routes) {
    const patternSegments = pattern.split("/");
    if (
      patternSegments.length === segments.length &&
      patternSegments.every((segment, index) => segment === "*" || segment === segments[index])
    ) {
      const params = segments
        .filter((_, index) => patternSegments[index] === "*")
        .map(decodeURIComponent);
      return { renderPage, params, query: Object.fromEntries(new URLSearchParams(search)) };
    }
  }
  throw new Error("There is no such page.");
}
