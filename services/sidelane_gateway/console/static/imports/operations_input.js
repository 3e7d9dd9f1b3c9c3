// A filterable checklist of a document's operations.

import { createCheckbox } from "../inputs/basic.js";
import { createElement, setChildren } from "../lib/dom.js";
import { renderBadge, renderButton, renderSearchBox } from "../ui/components.js";

/** Reads as the selected operations' labels. */
export const createOperationsInput = (operations) => (selectedLabels) => {
  const initialSelection = new Set(selectedLabels);
  const items = operations.map((operation) =>
    createItem(operation, initialSelection.has(operation.operation)),
  );
  const read = () => items.filter((item) => item.checkbox.checked).map((item) => item.label);
  const countNode = createElement("span.muted", { role: "status" });
  const updateCount = () => setChildren(countNode, `${read().length} of ${items.length} selected`);
  const list = createElement(
    ".checklist.scrollable",
    { oninput: updateCount },
    items.map((item) => item.node),
  );
  const selectVisibleItems = (isSelected) => {
    for (const { node, checkbox } of items) {
      if (!node.hidden && !checkbox.disabled) checkbox.checked = isSelected;
    }
    list.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const searchBox = renderSearchBox((matchesFilter) => {
    for (const item of items) item.node.hidden = !matchesFilter(item.searchText);
  });
  // Filtering is not an edit of the form.
  searchBox.addEventListener("input", (event) => event.stopPropagation());
  updateCount();
  const toolbar = createElement(
    ".actions",
    searchBox,
    renderButton("Select shown", () => selectVisibleItems(true)),
    renderButton("Clear shown", () => selectVisibleItems(false)),
    countNode,
  );
  return { node: createElement(".stack.compact", toolbar, list), read };
};

function createItem({ operation, operation_id, summary, tags, deprecated, reason }, isSelected) {
  const { node: checkbox } = createCheckbox()(isSelected && !reason);
  checkbox.disabled = Boolean(reason);
  const node = createElement(
    "label.checkbox-label",
    checkbox,
    createElement(
      "span",
      createElement("code", operation),
      " ",
      deprecated && [renderBadge("warning", "deprecated"), " "],
      createElement(
        "span.muted",
        reason ? `Cannot be imported: ${reason}` : summary || operation_id,
      ),
    ),
  );
  const searchText = [operation, operation_id, summary, ...tags].join(" ");
  return { node, checkbox, label: operation, searchText };
}
