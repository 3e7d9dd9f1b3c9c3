// The sign-in page.

import { createTextInput } from "../inputs/basic.js";
import { defineField, renderForm } from "../inputs/group.js";
import { getJson, postJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { renderAlert, renderButton } from "../ui/components.js";

const createPasswordInput = (autocomplete) => () => {
  const node = createElement("input", { type: "password", autocomplete });
  return { node, read: () => node.value };
};

/** Notifies other tabs of a sign-in, since they share the session cookie. */
export const sessionChannel = new BroadcastChannel("session");

const FIELDS_BY_METHOD = {
  password: [
    defineField("username", "Username", createTextInput("", { autocomplete: "username" })),
    defineField("password", "Password", createPasswordInput("current-password")),
  ],
  key: [
    defineField("key", "Key", createPasswordInput("off"), {
      help: "The local stack keeps its admin key in .sidelane/env.",
    }),
  ],
};

/** Resolves after sign-in. If `preservePage` is true, the OIDC provider opens in a new tab. */
export async function signIn(reason, preservePage) {
  const oidc = await getJson("/auth/oidc").catch(() => ({}));
  const errorMessage = oidc.failure ?? reason;
  const formContainer = createElement(".stack");
  const target = preservePage && "_blank";
  const oidcLink = createElement(
    "a.button",
    { href: oidc.url, target, onclick: saveRoute },
    "Continue with single sign-on",
  );
  showSignInCard(
    "Sign in",
    errorMessage && renderAlert("warning", errorMessage),
    oidc.url && [oidcLink, createElement("p.divider", "or")],
    formContainer,
  );
  return new Promise((resolve) => {
    const submit = (values) =>
      postJson("/auth/session", { ...values, username: values.username ?? "" }).then(resolve);
    const showMethod = (method, otherMethod) => {
      const switchButton = renderButton(
        `Use a ${otherMethod} instead`,
        () => showMethod(otherMethod, method),
        ".ghost",
      );
      setChildren(
        formContainer,
        renderForm({ fields: FIELDS_BY_METHOD[method], submitLabel: "Sign in", submit }),
        switchButton,
      );
      formContainer.querySelector("input").focus();
    };
    showMethod("password", "key");
    sessionChannel.onmessage = () => resolve(undefined);
  });
}

/**
 * Prevents login CSRF: an attacker's sign-in link would send the user's input to the attacker's
 * organisation.
 */
export function confirmAccountSwitch({ name, organization }) {
  return new Promise((resolve) => {
    showSignInCard(
      "Switch account?",
      createElement("p", `You are signed in as ${name}, in ${organization}.`),
      createElement("p.muted", "This link signs you in as whoever made it."),
      renderButton("Use the link", () => resolve(true), ".primary"),
      renderButton("Stay", () => resolve(false)),
    );
  });
}

/** The redirect from the OIDC provider has no fragment, so a link's route is kept in the tab. */
function saveRoute() {
  if (location.hash.startsWith("#/")) sessionStorage.setItem("route", location.hash);
}

export function restoreRoute() {
  const route = sessionStorage.getItem("route");
  sessionStorage.removeItem("route");
  if (route && !location.hash) history.replaceState(null, "", route);
}

function showSignInCard(title, ...content) {
  document.title = `${title} · Sidelane`;
  setChildren(
    document.body,
    createElement(
      "main.sign-in",
      renderBrand(),
      createElement("section.card", createElement("h1", title), content),
    ),
  );
}

export function renderBrand() {
  return createElement(
    ".brand",
    createElement("img", { src: "/console/logo.svg", alt: "" }),
    "Sidelane",
  );
}
