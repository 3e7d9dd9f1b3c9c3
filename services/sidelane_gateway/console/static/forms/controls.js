// Form controls. Each factory takes a field's `definition` and `binding` (see `fields.js`) and
// returns `{node, update}`. `update` receives the field's entry in the latest `resolve_field`
// report. All validation happens on the server.

import { postJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { formatDateTimeLocal } from "../lib/format.js";
import { formatJson, toText } from "../lib/json.js";
import { renderIconButton, showToast } from "../ui/components.js";
import { sanitizeHtml } from "./sanitize_html.js";

/**
 * Binds `node` to `binding`. It displays the default or computed value until the user edits it.
 * @param {(text: string) => unknown} [parseText]
 */
function bindTextControl(node, binding, formatValue = toText, parseText = String) {
  node.addEventListener("input", () => binding.setValue(parseText(node.value)));
  if (binding.getUserValue() !== undefined) node.value = formatValue(binding.getUserValue());
  const update = (entry) => {
    if (binding.getUserValue() === undefined)
      node.value = entry.value === undefined ? "" : formatValue(entry.value);
  };
  return { node, update };
}

const getCommonAttributes = (definition) => ({
  readonly: definition.readonly,
  autocomplete: "off",
});
const formatForDisplay = (value) =>
  value && typeof value === "object" ? formatJson(value) : toText(value);

export const createTextControl = (definition, binding) =>
  bindTextControl(createElement("input", getCommonAttributes(definition)), binding);

export const createTextAreaControl = (definition, binding) =>
  bindTextControl(
    createElement("textarea", { rows: 4, ...getCommonAttributes(definition) }),
    binding,
  );

export function createNumberControl(definition, binding) {
  // A cleared number is omitted like an untouched one, unless that would restore a default.
  const hasDefault = definition.dynamic || "default" in definition || "value" in definition;
  const emptyValue = hasDefault ? null : undefined;
  return bindTextControl(
    createElement("input", { inputmode: "decimal", ...getCommonAttributes(definition) }),
    binding,
    toText,
    (text) => (text.trim() ? text : emptyValue),
  );
}

export function createYamlControl(definition, binding) {
  const isComputed = definition.dynamic || "value" in definition;
  if (isComputed && !definition.editable) return createOutputControl(definition);
  // Objects are displayed as JSON, which is valid YAML.
  return bindTextControl(
    createElement("textarea.mono", {
      rows: 6,
      spellcheck: "false",
      ...getCommonAttributes(definition),
    }),
    binding,
    formatForDisplay,
  );
}

export function createPasswordControl(_, binding) {
  const { node } = bindTextControl(
    createElement("input", { type: "password", autocomplete: "new-password" }),
    binding,
  );
  const update = (entry) => {
    if (entry.source === "default" && entry.value) node.placeholder = "It has a default";
  };
  return { node, update };
}

export function createCheckboxControl(_, binding) {
  const node = createElement("input", {
    type: "checkbox",
    onchange: () => binding.setValue(node.checked),
  });
  return { node, update: (entry) => (node.checked = entry.value === true) };
}

export function createExpressionControl(definition, binding) {
  return definition.editable
    ? createTextControl(definition, binding)
    : createOutputControl(definition);
}

export function createOutputControl(definition) {
  const isHtml = definition.isHtml || definition.type === "html";
  const node = createElement(isHtml ? ".html-output" : "pre.code");
  const update = ({ value }) =>
    setChildren(node, isHtml ? sanitizeHtml(toText(value)) : formatForDisplay(value));
  return { node, update };
}

export function createDateTimeControl(definition, binding) {
  const dateType = definition.dateType;
  if (dateType === "year") return createNumberControl(definition, binding);
  if (dateType !== "datetime")
    return bindTextControl(createElement("input", { type: dateType }), binding);
  const formatValue = (value) => (Date.parse(value) ? formatDateTimeLocal(value) : "");
  return bindTextControl(
    createElement("input", { type: "datetime-local" }),
    binding,
    formatValue,
    appendUtcOffset,
  );
}

/** Appends the browser's UTC offset to the value of a `datetime-local` input. */
function appendUtcOffset(localDateTime) {
  if (!localDateTime) return "";
  const minutes = -new Date(localDateTime).getTimezoneOffset();
  const offset = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${localDateTime}:00${minutes < 0 ? "-" : "+"}${offset}`;
}

export function createFileControl(definition, binding) {
  const control = createElement("input", {
    type: "file",
    accept: toText(definition.accept),
    onchange: uploadFile,
  });
  const statusNode = createElement(".actions");

  async function uploadFile() {
    const body = new FormData();
    body.append("file", control.files[0]);
    const pendingUpload = postJson("/api/v2/job/upload", body).then(binding.setValue, (error) =>
      showToast(error.message, "danger"),
    );
    control.value = "";
    setChildren(statusNode, createElement("span.muted", "Uploading…"));
    await binding.trackPending(pendingUpload);
  }

  function update({ value }) {
    const removeButton = renderIconButton("close", "Remove the file", () => binding.setValue(null));
    setChildren(
      statusNode,
      value?.originalname && [createElement("code.chip", value.originalname), removeButton],
    );
  }

  return { node: createElement(".stack.compact", control, statusNode), control, update };
}
