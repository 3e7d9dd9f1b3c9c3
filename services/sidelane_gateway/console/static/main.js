// Entry point: signs in if needed, renders the shell, and handles session expiry.

import { postJson } from "./lib/api.js";
import { setChildren } from "./lib/dom.js";
import { fetchSession, session } from "./lib/session.js";
import { discardEdits, hasUnsavedEdits } from "./lib/unsaved_edits.js";
import { confirmAccountSwitch, restoreRoute, sessionChannel, signIn } from "./pages/sign_in.js";
import { applyTheme, createShell } from "./shell.js";
import { confirmDiscardEdits } from "./ui/dialogs.js";

const LINK_PREFIX = "#link=";

let shell;
let isConfirmingRouteChange = false;

async function redeemLink() {
  if (!location.hash.startsWith(LINK_PREFIX)) return;
  const token = location.hash.slice(LINK_PREFIX.length);
  history.replaceState(null, "", "/console");
  const currentSession = await fetchSession().catch(() => null);
  if (!currentSession || (await confirmAccountSwitch(currentSession)))
    await postJson("/auth/session", { link: token });
}

async function requireSession(reason) {
  while (true) {
    try {
      return await fetchSession();
    } catch (error) {
      await signIn(error.status === 401 ? reason : error.message, Boolean(shell));
      reason = "Your browser did not keep the session. It must accept cookies from here.";
    }
  }
}

function waitForSessionEnd() {
  return new Promise((resolve) => addEventListener("sessionend", resolve, { once: true }));
}

function restoreShell() {
  setChildren(document.body, shell.node);
  // A dialog loses its modal state when it is detached from the document.
  for (const dialog of document.querySelectorAll("dialog")) {
    if (!dialog.open) continue;
    dialog.removeAttribute("open");
    dialog.showModal();
  }
}

/** `previousUrl` is undefined if the route is reloaded. */
async function changeRoute(previousUrl) {
  if (isConfirmingRouteChange) return;
  if (hasUnsavedEdits()) {
    isConfirmingRouteChange = true;
    const isConfirmed = await confirmDiscardEdits();
    isConfirmingRouteChange = false;
    if (!isConfirmed) return previousUrl && history.pushState(null, "", previousUrl);
  }
  shell.renderRoute();
}

applyTheme();
addEventListener("beforeunload", (event) => {
  if (hasUnsavedEdits(shell?.node)) event.preventDefault();
});
addEventListener("hashchange", (event) => {
  if (location.hash.startsWith(LINK_PREFIX)) location.reload();
  else if (shell?.node.isConnected) changeRoute(event.oldURL);
});

await requireSession(await redeemLink().catch((error) => error.message));
sessionChannel.postMessage("signed in");
restoreRoute();
shell = createShell();
setChildren(document.body, shell.node);
shell.renderRoute();

// The shell is retained during re-authentication, so unsaved input is not lost.
const getAccountId = () => `${session.organization}/${session.name}`;
while (true) {
  await waitForSessionEnd();
  const previousAccountId = getAccountId();
  await requireSession("Your session has ended.");
  if (getAccountId() === previousAccountId) restoreShell();
  else {
    discardEdits(shell.node);
    location.reload();
  }
}
