// The payload preview. Its buttons are enabled only while it matches the current field values.

import { renderExactJson } from "../approvals/exact_text.js";
import { createVariableValuesInput } from "../inputs/declaration_inputs.js";
import { createLabelledField } from "../inputs/group.js";
import { createElement, setChildren } from "../lib/dom.js";
import { isJsonEqual, toArray } from "../lib/json.js";
import { renderAlert, renderChips, renderDescriptionList } from "../ui/components.js";
import { formatFieldLabels } from "./fields.js";

/** `buttons` are enabled when `update` receives a complete report. */
export function createApprovalPanel(buttons) {
  const body = createElement(".stack.compact");
  /** @type {{ node: HTMLElement, report: any, update: (report: any) => void }} */
  const panel = { node: body, report: null, update };

  function update(report) {
    panel.report = report?.complete ? report : null;
    for (const button of buttons) button.disabled = !panel.report;
    body.classList.toggle("stale", !report);
    if (report)
      setChildren(
        body,
        report.complete ? renderPayload(report) : renderIncompleteFields(report),
        report.warnings.map((text) => renderAlert("warning", text)),
      );
  }

  update(null);
  return panel;
}

/** @param {{ modeledExtravars: object, credentials?: any, payloadHash?: string }} payload */
export function renderPayload({ modeledExtravars, credentials, payloadHash }) {
  return [
    renderExactJson(modeledExtravars),
    renderDescriptionList({
      Credentials: !isJsonEqual(credentials ?? {}, {}) && renderChips(Object.values(credentials)),
      "Payload hash":
        payloadHash &&
        createElement("code", { title: payloadHash }, `${payloadHash.slice(0, 23)}…`),
    }),
  ];
}

function renderIncompleteFields(report) {
  const labelsByState = {
    "To fill in": formatFieldLabels(report.missing, report),
    "To correct": formatFieldLabels(report.invalid, report),
    Waiting: formatFieldLabels(report.waiting, report),
  };
  return [
    createElement(
      "p.muted",
      "Once the form is complete, exactly what will be launched shows here.",
    ),
    renderDescriptionList(labelsByState),
  ];
}

/**
 * An input for the call variables of a form that runs a tool. They are part of the payload hash.
 */
export function createToolVariablesInput(form, onInput) {
  if (![form, ...toArray(form.steps)].some((step) => step.type === "tool"))
    return { read: () => undefined };
  const { node, read } = createVariableValuesInput()();
  if (onInput) node.addEventListener("input", onInput);
  return { node: createLabelledField({ label: "Call variables for its tool", node }).node, read };
}
