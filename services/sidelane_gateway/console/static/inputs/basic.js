// Input factories. Each returns an input: a function that takes the initial value and returns
// `{node, read}`. `read` returns the current value, and throws if the text cannot be parsed.

import { createElement, generateId, setChildren } from "../lib/dom.js";
import { formatDateTimeLocal } from "../lib/format.js";
import { formatJson, parseJson, toText } from "../lib/json.js";
import { renderBadge, renderButton } from "../ui/components.js";

export const KEEP_SECRET = { $keep: true };

const NO_AUTOCORRECT_ATTRIBUTES = {
  spellcheck: "false",
  autocapitalize: "off",
  autocomplete: "off",
};

export const createTextInput =
  (placeholder, attributes = {}) =>
  (value) => {
    const node = createElement("input", {
      value: toText(value),
      placeholder,
      ...NO_AUTOCORRECT_ATTRIBUTES,
      ...attributes,
    });
    return { node, read: () => node.value.trim() || null };
  };

/** Preserves whitespace, and the type of an unedited value. */
export const createVerbatimInput = (placeholder) => (value) => {
  const { node } = createTextInput(placeholder)(value);
  const initialText = node.value;
  return { node, read: () => (node.value === initialText ? (value ?? "") : node.value) };
};

export const createTextArea =
  (placeholder, rows = 2, classNames = "") =>
  (value) => {
    const rowCount = Math.min(Math.max(rows, toText(value).split("\n").length), 24);
    const attributes = {
      value: toText(value),
      placeholder,
      rows: rowCount,
      ...(classNames && NO_AUTOCORRECT_ATTRIBUTES),
    };
    const node = createElement(`textarea${classNames}`, attributes);
    return { node, read: () => node.value || null };
  };

export const createCodeInput = (placeholder, rows) => createTextArea(placeholder, rows, ".mono");

/**
 * Wraps a text `input`: displays `formatValue(value)` and reads `parseText(text)`, or null if
 * empty.
 */
const withConversion = (input, formatValue, parseText) => (value) => {
  const { node, read } = input(value === undefined || value === null ? "" : formatValue(value));
  return { node, read: () => (read() === null ? null : parseText(read())) };
};

export const createJsonInput = (placeholder, rows = 3) =>
  withConversion(createCodeInput(placeholder, rows), formatJson, parseJsonInput);

export const createNumberInput = (placeholder) =>
  withConversion(createTextInput(placeholder, { inputmode: "decimal" }), toText, (text) =>
    parseAsType("number", text),
  );

export const createLineListInput = (placeholder) =>
  withConversion(
    createCodeInput(placeholder, 2),
    (items) => items.join("\n"),
    (text) => splitList(text, "\n"),
  );

export const createCommaListInput = (placeholder) =>
  withConversion(
    createTextInput(placeholder),
    (items) => items.map(toText).join(", "),
    (text) => splitList(text, ","),
  );

export const createDateTimeInput = () => (value) => {
  const node = createElement("input", {
    type: "datetime-local",
    value: value ? formatDateTimeLocal(value) : "",
  });
  const read = () => {
    if (node.validity.badInput) throw new Error("Give both a date and a time.");
    return node.value ? new Date(node.value).toISOString() : null;
  };
  return { node, read };
};

export const createCheckbox = () => (value) => {
  const node = createElement("input", { type: "checkbox", checked: Boolean(value) });
  return { node, read: () => node.checked };
};

/** `choices` is an array of values, or an object that maps each value to its label. */
export const createSelect = (choices) => (value) => {
  const pairs = Array.isArray(choices)
    ? choices.map((choice) => [choice, choice])
    : Object.entries(choices);
  if (value && !pairs.some(([choice]) => choice === value)) pairs.push([value, value]);
  const options = pairs.map(([choice, label]) =>
    createElement("option", { selected: choice === value }, toText(label)),
  );
  const node = createElement("select", options);
  return { node, read: () => pairs[node.selectedIndex]?.[0] ?? null };
};

export const createCheckboxGroup = (choices) => (value) => {
  const checkboxes = choices.map((choice) => createCheckbox()(value?.includes(choice)));
  const labels = checkboxes.map((checkbox, index) =>
    createElement("label.checkbox-label", checkbox.node, choices[index]),
  );
  return {
    node: createElement(".actions", labels),
    read: () => choices.filter((_, index) => checkboxes[index].read()),
  };
};

/** A text input that calls `loadSuggestions` on first focus. */
export const createAutocompleteInput = (loadSuggestions, placeholder) => (value) => {
  const datalist = createElement("datalist", { id: generateId() });
  const { node, read } = createTextInput(placeholder, { list: datalist.id })(value);
  const populateDatalist = async () => {
    const suggestions = await loadSuggestions().catch(() => []);
    setChildren(
      datalist,
      suggestions.map((name) => createElement("option", { value: name })),
    );
  };
  node.addEventListener("focus", populateDatalist, { once: true });
  return { node: createElement("div", node, datalist), control: node, read };
};

/**
 * A stored secret is displayed only as "Set". If the input stays empty, it reads as `KEEP_SECRET`.
 */
export const createSecretInput =
  ({ removable = false } = {}) =>
  (value) => {
    let isSet = Boolean(value?.has_value);
    const control = createElement("input", { type: "password", autocomplete: "new-password" });
    const statusNode = createElement("span.actions");
    if (isSet) {
      const removeSecret = () => {
        isSet = false;
        control.placeholder = "";
        statusNode.remove();
      };
      control.placeholder = "Type to replace it";
      setChildren(
        statusNode,
        renderBadge("ok", "Set"),
        removable && renderButton("Remove", removeSecret, ".ghost"),
      );
    }
    const read = () => control.value || (isSet ? KEEP_SECRET : null);
    return { node: createElement(".input-group", control, statusNode), control, read };
  };

export function parseAsType(type, text) {
  if (type === "string" || typeof text !== "string") return text;
  const trimmedText = text.trim();
  if (type === "boolean") {
    if (!/^(true|false)$/i.test(trimmedText)) throw new Error("A boolean is true or false.");
  } else if (!/^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i.test(trimmedText)) {
    throw new Error("Write a number, such as 30 or 2.5.");
  }
  return parseJson(trimmedText.toLowerCase());
}

function parseJsonInput(text) {
  try {
    return parseJson(text.trim() || "null");
  } catch (error) {
    throw new Error(`This is not valid JSON: ${error.message}`, { cause: error });
  }
}

function splitList(text, separator) {
  return text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);
}
