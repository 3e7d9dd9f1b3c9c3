// The fields of a form, a table row or a wizard step. Each change is sent to `resolve_field`, and
// its response (the report) determines what is displayed.

import { createLabelledField } from "../inputs/group.js";
import { callFormTool } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { toText } from "../lib/json.js";
import { renderAlert, renderButton } from "../ui/components.js";
import { createChoiceControl } from "./choices.js";
import * as controls from "./controls.js";
import { createSubformControl, createTableControl } from "./nested.js";
import { sanitizeHtml } from "./sanitize_html.js";
import { createSelectionTracker } from "./selection.js";

const DEBOUNCE_MILLISECONDS = 200;
// Auto-selecting an option can load the options of dependent fields, which takes another round.
const MAX_RESOLVE_ROUNDS = 20;
const MAX_OPTIONS = 5000;
const CONTROL_FACTORIES = {
  text: controls.createTextControl,
  textarea: controls.createTextAreaControl,
  number: controls.createNumberControl,
  yaml: controls.createYamlControl,
  password: controls.createPasswordControl,
  checkbox: controls.createCheckboxControl,
  expression: controls.createExpressionControl,
  datetime: controls.createDateTimeControl,
  file: controls.createFileControl,
  html: controls.createOutputControl,
  enum: createChoiceControl,
  radio: createChoiceControl,
  list: createTableControl,
  table: createTableControl,
};

/**
 * @param {object} options
 * @param {any} options.form The result of `get_form`.
 * @param {any[]} options.definitions
 * @param {Record<string, any>} options.values Updated in place.
 * @param {() => any} options.getExtraArguments Additional arguments for `resolve_field`.
 * @param {string[]} [options.readonlyNames]
 * @param {(values: object) => void} [options.onInput]
 * @param {(report: any) => unknown} [options.onReport] Receives null when the report is outdated.
 */
export function createFieldSet({
  form,
  definitions,
  values,
  getExtraArguments,
  readonlyNames = [],
  onInput,
  onReport,
}) {
  const errorNode = createElement("div");
  const pendingOperations = new Set();
  const selection = createSelectionTracker(definitions, values);
  let latestRequestId = 0;
  let debounceTimer;
  let showRequiredErrors = false;

  function handleChange() {
    latestRequestId += 1;
    onReport?.(null);
    onInput?.(values);
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(refresh, DEBOUNCE_MILLISECONDS);
  }

  async function refresh(round = 0) {
    clearTimeout(debounceTimer);
    const requestId = ++latestRequestId;
    try {
      await Promise.all(pendingOperations);
      const report = await callFormTool("resolve_field", {
        form: form.name,
        values,
        maxOptions: MAX_OPTIONS,
        ...getExtraArguments(),
      });
      if (requestId !== latestRequestId) return null;
      if (round < MAX_RESOLVE_ROUNDS && selection.reconcile(report)) {
        onInput?.(values);
        return refresh(round + 1);
      }
      selection.recordRendered(report);
      showFailures(describeFailedLookups(report));
      for (const entry of report.fields) {
        const resetMessage = entry.visible ? selection.messages.get(entry.name) : undefined;
        if (resetMessage) report.warnings.push(resetMessage);
        views.get(entry.name)?.update({ ...entry, resetMessage }, report, showRequiredErrors);
      }
      onReport?.(report);
      return report;
    } catch (error) {
      if (requestId !== latestRequestId) return null;
      showFailures([error.message]);
      onReport?.(null);
      return null;
    }
  }

  function showFailures(messages) {
    // Unlike `refresh`, `handleChange` also makes the parent form resolve again.
    const retryButton = renderButton("Retry", handleChange, ".small");
    const lines = messages.map((message) => createElement("p", message));
    setChildren(
      errorNode,
      lines.length > 0 &&
        renderAlert(
          "danger",
          createElement(".stack.compact", lines, createElement("div", retryButton)),
        ),
    );
  }

  /** Calls `refresh`, and enables the error messages of empty required fields. */
  function validateAll() {
    showRequiredErrors = true;
    return refresh();
  }

  const getNestedDefinitions = (definition) =>
    definition.tableFields ??
    form.subforms.find((subform) => subform.name === definition.subform).fields;

  const createNestedFieldSet = (definition, nestedValues, options) => {
    const getParentValues = () => ({ ...values, __parent__: getExtraArguments().parent });
    const getNestedArguments = () => ({
      subform: definition.subform ?? definition.name,
      parent: getParentValues(),
    });
    return createFieldSet({
      form,
      definitions: getNestedDefinitions(definition),
      values: nestedValues,
      getExtraArguments: getNestedArguments,
      ...options,
    });
  };

  /** The interface through which a control reads and writes the value of the field `name`. */
  const createBinding = (name) => ({
    getUserValue: () => values[name],
    setValue(value) {
      values[name] = value;
      selection.recordEdit(name);
      handleChange();
    },
    /** Defers `resolve_field`, and therefore the launch, until `operation` completes. */
    async trackPending(operation) {
      pendingOperations.add(operation);
      handleChange();
      await operation;
      pendingOperations.delete(operation);
    },
    getNestedDefinitions,
    createNestedFieldSet,
  });

  const views = new Map(
    definitions.map((definition) => [
      definition.name,
      createFieldView(definition, createBinding(definition.name), readonlyNames),
    ]),
  );
  const node = createElement(".stack", errorNode, renderLayout(definitions, views));
  return { node, values, views, handleChange, refresh, validateAll };
}

/** Lists the failed lookups, since a field with `hide` cannot show its own error. */
function describeFailedLookups(report) {
  return report.fields
    .filter((entry) => entry.lookupFailed)
    .map((entry) => `A lookup for ${entry.label} failed${entry.error ? `: ${entry.error}` : ""}.`);
}

function createFieldView(definition, binding, readonlyNames) {
  const isSubform = definition.type === "yaml" && definition.subform;
  const input = (isSubform ? createSubformControl : CONTROL_FACTORIES[definition.type])(
    definition,
    binding,
  );
  const { node, labelNode, hintNode, setErrors } = createLabelledField(input);
  const checkboxText = createElement("p.checkbox-text");
  // A checkbox has no placeholder attribute. Its placeholder is often a question to confirm.
  if (definition.type === "checkbox") hintNode.parentNode.prepend(checkboxText);
  hintNode.classList.add("markdown");
  node.hidden = true;
  node.inert = readonlyNames.includes(definition.name);

  function update(entry, report, showRequiredErrors) {
    // The user must be able to correct an invalid choice, also in a field with `hide`.
    const isHidden = Boolean(definition.hide) && !entry.notInOptions;
    node.hidden = isHidden || !(entry.visible || definition.optional);
    setChildren(labelNode, entry.label);
    labelNode.classList.toggle("required", entry.required);
    // The role `group` does not support `aria-required`.
    input.node.ariaRequired = entry.required && !input.node.role ? "true" : null;
    input.node.placeholder = entry.placeholder ?? toText(definition.placeholder);
    setChildren(checkboxText, input.node.placeholder);
    setChildren(hintNode, renderHint(entry, definition, report));
    const suppressErrors =
      entry.needsInput && binding.getUserValue() === undefined && !showRequiredErrors;
    setErrors(
      suppressErrors ? [] : getErrorMessages(entry, definition.isStep ? {} : report.rowErrors),
    );
    input.update(entry);
  }

  return { node, update };
}

export function formatFieldLabels(names, report) {
  return names
    .map((name) => report.fields.find((entry) => entry.name === name)?.label ?? name)
    .join(", ");
}

function renderHint(entry, definition, report) {
  if (entry.status === "waiting")
    return `Waits for ${formatFieldLabels(entry.waitingFor, report)}.`;
  if (entry.resetMessage) return entry.resetMessage;
  if (entry.optionsTruncated) return `The first ${MAX_OPTIONS} of ${entry.optionCount} options.`;
  const helpHtml = report.helpHtml?.[entry.name];
  return typeof helpHtml === "string" ? sanitizeHtml(helpHtml) : toText(definition.help);
}

function getErrorMessages(entry, rowErrors) {
  const invalidRows = (rowErrors[entry.name] ?? []).filter(({ index }) => index !== null);
  return [
    ...(entry.validationErrors ?? []).map(
      (error) => error.description || `${entry.label} is not valid`,
    ),
    ...invalidRows.map(({ index }) => `Row ${index + 1} is not complete`),
    entry.error,
  ]
    .filter(Boolean)
    .map((message) => message.replace(/\.?$/, "."));
}

/** Fields with the same `group` share a section, and fields with the same `line` share a row. */
function renderLayout(definitions, views) {
  const groups = Map.groupBy(definitions, (definition) => definition.group);
  return [...groups].map(([title, members]) => {
    const lines = Map.groupBy(members, (definition) => definition.line ?? definition);
    return createElement(
      ".field-group",
      title && createElement("h2", toText(title)),
      [...lines.values()].map((line) =>
        createElement(
          ".field-row",
          line.map((definition) => views.get(definition.name).node),
        ),
      ),
    );
  });
}
