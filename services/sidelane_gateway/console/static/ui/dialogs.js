// Modal dialogs. The native `<dialog>` element traps focus and closes on Escape.

import { renderForm } from "../inputs/group.js";
import { createElement, generateId } from "../lib/dom.js";
import { discardEdits, hasUnsavedEdits } from "../lib/unsaved_edits.js";
import { renderButton, renderCodeBlock, renderCopyButton } from "./components.js";

/**
 * `renderContent(close)` returns the content. Resolves with the argument of `close`, or with
 * undefined if the dialog is dismissed.
 */
export function showDialog(title, renderContent) {
  return new Promise((resolve) => {
    const id = generateId();
    const node = createElement(
      "dialog",
      { "aria-labelledby": id },
      createElement("h2", { id }, title),
    );
    const close = (result) => {
      resolve(result);
      node.close();
    };
    const confirmEscape = async (event) => {
      if (event.key !== "Escape" || !hasUnsavedEdits(node)) return;
      event.preventDefault();
      if (await confirmDiscardEdits(node)) close();
    };
    node.addEventListener("keydown", confirmEscape);
    node.addEventListener("close", () => {
      resolve(undefined);
      node.remove();
    });
    node.append(createElement(".stack", renderContent(close)));
    // There is no `.page` while the sign-in screen is displayed.
    (document.querySelector(".page") ?? document.body).append(node);
    node.showModal();
  });
}

export function renderDialogActions(close, primaryButton) {
  return createElement(
    ".actions.align-end",
    renderButton("Cancel", () => close()),
    primaryButton,
  );
}

export function showMessageDialog(title, content) {
  return showDialog(title, (close) => [
    content,
    createElement(
      ".actions.align-end",
      renderButton("Close", () => close()),
    ),
  ]);
}

export function confirmAction(title, content, confirmLabel, classNames = ".danger") {
  return showDialog(title, (close) => [
    createElement(".stack", content),
    renderDialogActions(
      close,
      renderButton(confirmLabel, () => close(true), classNames),
    ),
  ]);
}

/**
 * Resolves to true if `root` has no unsaved edits, or if the user discards them. Navigation calls
 * it. So must an action that changes something before it reloads the page.
 * @param {ParentNode} root
 */
export async function confirmDiscardEdits(root = document) {
  if (!hasUnsavedEdits(root)) return true;
  const isConfirmed = await showDialog("Discard your changes?", (close) => [
    createElement("p", "They have not been saved."),
    createElement(
      ".actions.align-end",
      renderButton("Keep editing", () => close(false)),
      renderButton("Discard", () => close(true), ".danger"),
    ),
  ]);
  if (isConfirmed) discardEdits(root);
  return Boolean(isConfirmed);
}

/**
 * Shows a form in a dialog, which stays open and displays field errors until `submit` succeeds.
 * @param {import("../inputs/group.js").FormOptions & { title: string }} options
 */
export function showFormDialog({ title, fields, values, submitLabel, submit }) {
  return showDialog(title, (close) =>
    renderForm({
      fields,
      values,
      submitLabel,
      guardEdits: true,
      secondaryActions: renderButton("Cancel", () => close()),
      submit: async (...submitArguments) => close((await submit(...submitArguments)) ?? true),
    }),
  );
}

export function showNewKeyDialog(key) {
  return showDialog("Copy this key now", (close) => [
    createElement("p.muted", "Only its hash is stored, so it cannot be shown again."),
    renderCodeBlock(key),
    createElement(
      ".actions.align-end",
      renderCopyButton(() => key),
      renderButton("Done", () => close(), ".primary"),
    ),
  ]);
}
