// Groups of labelled fields that edit one object and display each error at its field.

import { createElement, generateId, setChildren } from "../lib/dom.js";
import { cloneJson, isJsonEqual, isPlainObject } from "../lib/json.js";
import { trackEdits } from "../lib/unsaved_edits.js";
import { renderAlert, renderCard, runWithBusyState } from "../ui/components.js";
import { formatFieldError } from "./error_messages.js";

/**
 * @param {string} name A key or a dotted path in the edited object.
 * @param {string} label
 * @param {Function} input See `basic.js`.
 * @param {object} [options]
 * @param {string} [options.help]
 * @param {string[]} [options.path] Overrides the path derived from `name`.
 * @param {boolean} [options.halfWidth]
 * @param {(getFieldValue: (name: string) => any) => boolean} [options.isVisible]
 * @param {boolean} [options.spread] The input reads an object of several top-level fields.
 * @param {(value: any, precedingValues: any) => void} [options.validate] Throws if invalid.
 */
export function defineField(name, label, input, options = {}) {
  return { name, label, input, path: name.split("."), ...options };
}

/** A string in `fields` starts a new card with that title. */
export const createFieldGroup = (fields) => (values) => {
  const entries = fields.map((spec) => (spec.input ? mountField(spec, values ?? {}) : spec));
  const fieldEntries = entries.filter((entry) => entry.input);
  const getFieldValue = (name) => fieldEntries.find((entry) => entry.name === name).read();
  const updateVisibility = () => {
    for (const entry of fieldEntries)
      entry.node.hidden = Boolean(entry.isVisible) && !entry.isVisible(getFieldValue);
  };
  const node = createElement(".stack", { oninput: updateVisibility }, renderSections(entries));
  const getVisibleEntries = () => fieldEntries.filter((entry) => !entry.node.hidden);
  updateVisibility();
  const findEntry = (path) => findNestedEntry(getVisibleEntries(), path);
  return { node, read: () => readValues(getVisibleEntries()), getVisibleEntries, findEntry };
};

/**
 * Returns `edited` with the keys of `stored` that none of `fields` shows, so that saving does not
 * drop them. An object whose `type` changed keeps none.
 */
export function keepUnshownKeys(stored, edited, fields) {
  return mergeUnshownKeys(
    stored,
    edited,
    fields.filter((field) => field.input).map((field) => field.path),
  );
}

function mergeUnshownKeys(stored, edited, shownPaths) {
  const isShownWhole = shownPaths.some((path) => !path.length);
  if (isShownWhole || !isPlainObject(stored) || !isPlainObject(edited)) return edited;
  if (Object.hasOwn(edited, "type") && edited.type !== stored.type) return edited;
  const mergedEntries = Object.entries(stored).flatMap(([key, value]) => {
    const paths = shownPaths.filter((path) => path[0] === key).map((path) => path.slice(1));
    if (!Object.hasOwn(edited, key)) return paths.length ? [] : [[key, value]];
    return paths.length ? [[key, mergeUnshownKeys(value, edited[key], paths)]] : [];
  });
  return { ...edited, ...Object.fromEntries(mergedEntries) };
}

/**
 * @typedef {object} FormOptions
 * @property {unknown[]} fields
 * @property {object} [values]
 * @property {string} submitLabel
 * @property {(values: any, initialValues: any) => unknown} submit May throw an `ApiError`.
 * @property {unknown} [secondaryActions]
 * @property {boolean} [guardEdits] Leaving asks first while the form differs from what was last
 *   submitted. `submit` returns false if it saved nothing.
 */

/** @param {FormOptions} options */
export function renderForm({ fields, values, submitLabel, submit, secondaryActions, guardEdits }) {
  const inputs = createFieldGroup(fields)(values);
  const initialValues = cloneJson(inputs.read());
  const formErrorNode = createElement("div");
  const submitButton = createElement("button.button.primary", submitLabel);
  let messagesByEntry = new Map();
  const showErrors = (error) => {
    messagesByEntry = groupMessagesByEntry(
      error.fieldErrors ?? [{ field: "", message: error.message }],
      inputs,
    );
    for (const [entry, messages] of messagesByEntry) entry?.setErrors(messages);
    const unassignedMessages = messagesByEntry.get(undefined) ?? [];
    setChildren(
      formErrorNode,
      unassignedMessages.length > 0 && renderAlert("danger", unassignedMessages.join(" ")),
    );
    node.querySelector(".error:not(:empty), .alert.danger")?.scrollIntoView({ block: "center" });
    node.querySelector("[aria-invalid]")?.focus();
  };
  let savedValues = initialValues;
  const submitValues = async () => {
    const currentValues = inputs.read();
    const snapshot = cloneJson(currentValues);
    if ((await submit(currentValues, initialValues)) !== false) savedValues = snapshot;
  };
  const hasEdits = () => {
    try {
      // `submit` may itself navigate.
      return !submitButton.ariaBusy && !isJsonEqual(inputs.read(), savedValues);
    } catch {
      return true;
    }
  };
  const onsubmit = (event) => {
    event.preventDefault();
    for (const entry of messagesByEntry.keys()) entry?.setErrors([]);
    setChildren(formErrorNode);
    runWithBusyState(submitButton, submitValues, showErrors);
  };
  const actions = createElement(".actions.align-end.submit", secondaryActions, submitButton);
  const node = createElement(
    "form.stack",
    { onsubmit, novalidate: true },
    inputs.node,
    formErrorNode,
    actions,
  );
  return guardEdits ? trackEdits(node, hasEdits) : node;
}

/**
 * Wraps `node` with a label, help text and an error message.
 * @param {{ label?: string, help?: string, node: any, control?: any }} options
 */
export function createLabelledField({ label, help, node, control = node }) {
  const [id, descriptionId] = [generateId(), generateId()];
  const isNativeControl = control.matches("input, select, textarea");
  const labelNode = createElement(
    isNativeControl ? "label" : "span.label",
    isNativeControl ? { for: id } : { id },
    label,
  );
  const hintNode = createElement("p.help", help);
  const errorNode = createElement("p.error", { role: "alert" });
  const descriptionNode = createElement("div", { id: descriptionId }, errorNode, hintNode);
  if (isNativeControl) control.id = id;
  else Object.assign(control, { role: "group" }).setAttribute("aria-labelledby", id);
  control.setAttribute("aria-describedby", descriptionId);
  const setErrors = (messages) => {
    setChildren(errorNode, messages.join(" "));
    control.ariaInvalid = messages.length ? "true" : null;
  };
  const content =
    control.type === "checkbox"
      ? createElement(".checkbox-label", node, labelNode)
      : [labelNode, node];
  return {
    node: createElement(".field", content, descriptionNode),
    labelNode,
    hintNode,
    setErrors,
  };
}

function mountField(spec, values) {
  const value = spec.path.reduce((parent, key) => parent?.[key], values);
  const input = spec.input(value, values);
  const { node, setErrors } = createLabelledField({ ...spec, ...input });
  node.classList.toggle("half-width", Boolean(spec.halfWidth));
  return { ...spec, node, setErrors, read: input.read, findEntry: input.findEntry };
}

function renderSections(entries) {
  const sections = [];
  for (const entry of entries) {
    if (!entry.input || !sections.length)
      sections.push({ title: entry.input ? "" : entry, nodes: [] });
    if (entry.input) sections.at(-1).nodes.push(entry.node);
  }
  return sections
    .filter(({ nodes }) => nodes.length)
    .map(({ title, nodes }) => {
      const grid = createElement(".fields", nodes);
      return title ? renderCard(title, grid) : grid;
    });
}

function readValues(entries) {
  const values = {};
  for (const entry of entries) {
    const { name, path, read, spread, validate } = entry;
    const container = path.slice(0, -1).reduce((parent, key) => (parent[key] ??= {}), values);
    try {
      const value = read();
      validate?.(value, values);
      if (spread) Object.assign(values, value);
      // The API applies its default for a top-level null, and for an omitted nested key.
      else if (value !== null || path.length === 1) container[path.at(-1)] = value;
    } catch (error) {
      // A nested group has already assigned the error to its own entry.
      if (!error.fieldErrors?.[0].entry)
        error.fieldErrors = [{ field: name, message: error.message, entry }];
      throw error;
    }
  }
  return values;
}

/** Returns `{entry, isExact}` for the innermost of `entries` that contains `path`. */
function findNestedEntry(entries, path) {
  const exactEntry = entries.find(({ name }) => name === path);
  if (exactEntry) return { entry: exactEntry, isExact: true };
  const entry = entries.find(({ name }) => path.startsWith(`${name}.`));
  if (!entry) return undefined;
  const innerPath = path.slice(entry.name.length + 1);
  // The path of a tagged union starts with the tag, as in `auth.bearer.token`.
  const untaggedPath = innerPath.replace(/^[^.]*\./, "");
  return (
    entry.findEntry?.(innerPath) ?? entry.findEntry?.(untaggedPath) ?? { entry, isExact: false }
  );
}

/**
 * Assigns each error to the entry that matches its `path`, or else to the last entry under the same
 * top-level field. The key is undefined for the errors that match no entry.
 */
function groupMessagesByEntry(fieldErrors, group) {
  const messagesByEntry = new Map();
  for (const fieldError of fieldErrors) {
    const { field, path = field } = fieldError;
    const match = fieldError.entry ? fieldError : group.findEntry(path);
    const entry =
      match?.entry ??
      group.getVisibleEntries().findLast((candidate) => candidate.path[0] === field.split(".")[0]);
    const message = formatFieldError(fieldError, match?.isExact);
    messagesByEntry.set(entry, [...(messagesByEntry.get(entry) ?? []), message]);
  }
  return messagesByEntry;
}
