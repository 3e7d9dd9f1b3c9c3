// The application layout: the sidebar, the account footer and the page for the current route.

import { deleteResource } from "./lib/api.js";
import { createElement, setChildren } from "./lib/dom.js";
import { matchRoute, reloadRoute, resetPageSignal } from "./lib/router.js";
import { hasPermission, session } from "./lib/session.js";
import { MENU, MENU_ITEMS, ROUTES } from "./navigation.js";
import { showPasswordDialog } from "./pages/password.js";
import { renderBrand } from "./pages/sign_in.js";
import { renderButton, renderEmptyState, renderIconButton, renderPage } from "./ui/components.js";
import { confirmDiscardEdits } from "./ui/dialogs.js";
import { renderIcon } from "./ui/icons.js";

export function createShell() {
  const main = createElement("main");
  const menuButton = renderIconButton("menu", "Menu", () =>
    setMenuOpen(menuButton.ariaExpanded !== "true"),
  );
  const sidebar = createElement(
    "aside",
    renderBrand(),
    createElement("nav", { "aria-label": "Pages" }, renderMenu()),
    renderAccount(),
  );
  const skipButton = renderButton(
    "Skip to the page",
    () => main.querySelector("h1").focus(),
    ".skip-link",
  );
  const toasts = createElement(".toasts", { "aria-live": "polite" });
  const node = createElement(
    ".shell",
    skipButton,
    createElement("header.top-bar", renderBrand(), menuButton),
    sidebar,
    main,
    toasts,
  );

  function setMenuOpen(isOpen) {
    menuButton.ariaExpanded = String(isOpen);
    node.classList.toggle("menu-open", isOpen);
  }

  async function renderRoute() {
    const signal = resetPageSignal();
    const permittedItems = MENU_ITEMS.filter((item) => hasPermission(item.permission));
    // An inbox is usually empty, so it is the home page only if there is no other.
    const homeItem = permittedItems.find((item) => !item.renderCount) ?? permittedItems[0];
    if (!location.hash && homeItem) history.replaceState(null, "", `#${homeItem.url}`);
    setMenuOpen(false);
    highlightCurrentLink(sidebar);
    main.ariaBusy = "true";
    const content = await renderMatchedPage(signal).catch(renderErrorPage);
    if (signal.aborted) return;
    setChildren(main, content).ariaBusy = null;
    const heading = main.querySelector("h1");
    document.title = `${heading.textContent} · Sidelane`;
    heading.focus();
    scrollTo(0, 0);
  }

  return { node, renderRoute };
}

async function renderMatchedPage(signal) {
  const route = matchRoute(ROUTES);
  return route.renderPage({ query: route.query, signal }, ...route.params);
}

function renderErrorPage(error) {
  const retryButton = renderButton("Try again", reloadRoute);
  return renderPage(
    { title: "Sorry" },
    renderEmptyState("close", "This page cannot be shown", error.message, retryButton),
  );
}

function renderMenu() {
  const renderMenuLink = (item) =>
    createElement(
      "a",
      { href: `#${item.url}` },
      renderIcon(item.icon),
      item.title,
      item.renderCount?.(),
    );
  return Object.entries(MENU).map(([title, items]) => {
    const permittedItems = items.filter((item) => hasPermission(item.permission));
    return (
      permittedItems.length > 0 && [
        title && createElement("p", title),
        permittedItems.map(renderMenuLink),
      ]
    );
  });
}

function highlightCurrentLink(sidebar) {
  const firstSegment = location.hash.split(/[/?]/)[1];
  for (const link of sidebar.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${firstSegment}` ? "page" : null;
    if (link.ariaCurrent) link.scrollIntoView({ block: "nearest" });
  }
}

function renderAccount() {
  const signOut = async () => {
    if (!(await confirmDiscardEdits())) return;
    await deleteResource("/auth/session").catch((error) => {
      // 401 means that the session has already expired.
      if (error.status !== 401) throw error;
    });
    location.replace("/console");
  };
  return createElement(
    "footer",
    createElement(
      "div",
      createElement("strong.truncate", session.name),
      createElement("span.muted.truncate", session.organization),
    ),
    session.has_password && renderIconButton("lock", "Change your password", showPasswordDialog),
    renderIconButton("moon", "Switch between light and dark", toggleTheme),
    renderIconButton("logout", "Sign out", signOut),
  );
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = (localStorage.theme ?? systemTheme) === "dark" ? "light" : "dark";
  applyTheme();
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.theme ?? "";
}
