// Displays a form one step at a time. The server treats each step as a field with an object value.

import { createElement } from "../lib/dom.js";
import { renderButton } from "../ui/components.js";
import { renderIcon } from "../ui/icons.js";
import { replaceKeepingFocus } from "../ui/refresh.js";

/** Returns the fields of `form`, or one field definition per step if it is a wizard. */
export function getFieldDefinitions(form) {
  if (!form.wizard?.length) return form.fields;
  return form.wizard.map((step) => ({
    ...step,
    name: step.name ?? step.subform,
    type: "yaml",
    isStep: true,
  }));
}

export function createWizard(fieldSet) {
  const stepList = createElement("ol.steps");
  const footer = createElement(".actions.align-end");
  let currentStepName;
  let report;

  function openStep(name) {
    currentStepName = name;
    renderSteps();
    stepList.querySelector("[aria-current] button").focus();
  }

  function renderSteps() {
    const steps = report.fields.filter((entry) => !fieldSet.views.get(entry.name).node.hidden);
    const currentIndex = Math.max(
      0,
      steps.findIndex((entry) => entry.name === currentStepName),
    );
    const incompleteNames = [...report.missing, ...report.invalid, ...report.waiting];
    const renderStepTab = (entry, index) => {
      const indicator = createElement(
        "span.step-indicator",
        incompleteNames.includes(entry.name) || !entry.visible ? index + 1 : renderIcon("check"),
      );
      const stepButton = renderButton(
        [indicator, entry.label],
        () => openStep(entry.name),
        ".ghost",
      );
      return createElement("li", { "aria-current": index === currentIndex && "step" }, stepButton);
    };
    for (const [name, view] of fieldSet.views)
      view.node.classList.toggle("inactive-step", name !== steps[currentIndex]?.name);
    replaceKeepingFocus(stepList, steps.map(renderStepTab));
    replaceKeepingFocus(
      footer,
      currentIndex > 0 && renderButton("Back", () => openStep(steps[currentIndex - 1].name)),
      currentIndex < steps.length - 1 &&
        renderButton("Next", () => openStep(steps[currentIndex + 1].name), ".primary"),
    );
  }

  function update(latestReport) {
    report = latestReport;
    renderSteps();
  }

  return { node: createElement(".stack.wizard", stepList, fieldSet.node, footer), update };
}
