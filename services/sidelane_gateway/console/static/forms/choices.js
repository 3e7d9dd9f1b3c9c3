// Controls for `enum` and `radio` fields. Their options come from each `resolve_field` report.

import { createElement, generateId, setChildren } from "../lib/dom.js";
import { isJsonEqual, isPlainObject, toArray, toText } from "../lib/json.js";
import { renderSearchBox } from "../ui/components.js";

const MIN_ITEMS_FOR_SEARCH = 10;
const UNSELECTED_VALUES = new Set(["", "{}", "__auto__", "__none__"]);

export function createChoiceControl(definition, binding) {
  if (definition.type === "radio") return createOptionGroup("radio", definition, binding);
  const isMultiple = definition.multiple || definition.horizontal;
  return isMultiple
    ? createOptionGroup("checkbox", definition, binding)
    : createDropdown(definition, binding);
}

export function getOptionLabel(option, definition) {
  if (!isPlainObject(option)) return toText(option);
  if (definition.type === "radio") return toText(option.label ?? option.value);
  const configuredColumns = toArray(definition.columns ?? definition.previewColumn);
  const columns = configuredColumns.length ? configuredColumns : Object.keys(option).slice(0, 4);
  return columns.map((column) => toText(option[column])).join("  ·  ");
}

/** Returns the field's value when `option` is selected. */
function getOptionValue(option, definition) {
  return definition.type === "radio" && isPlainObject(option) ? (option.value ?? option) : option;
}

/**
 * Returns the options, followed by each value in `selected` that is not among them, so that the
 * control displays every value that is submitted.
 */
function buildItems(definition, entry, selected) {
  const items = (entry.options ?? []).map((option) => ({
    value: getOptionValue(option, definition),
    label: getOptionLabel(option, definition),
  }));
  const listedKeys = new Set(items.map((item) => toText(item.value)));
  const invalidKeys = new Set((entry.invalidChoices ?? []).map(toText));
  for (const value of selected) {
    const key = toText(value);
    if (listedKeys.has(key) || UNSELECTED_VALUES.has(key)) continue;
    const suffix = invalidKeys.has(key) && !entry.error ? " (not available)" : "";
    items.push({ value, label: getOptionLabel(value, definition) + suffix });
    listedKeys.add(key);
  }
  return items;
}

function createDropdown(definition, binding) {
  let items = [];
  const node = createElement("select", {
    onchange: () => binding.setValue(items[node.selectedIndex - 1]?.value ?? "__none__"),
  });
  const placeholderOption = createElement("option", toText(definition.placeholder) || "Choose…");
  const update = (entry) => {
    const nextItems = buildItems(definition, entry, [entry.value]);
    if (!node.length || !isJsonEqual(items, nextItems)) {
      items = nextItems;
      setChildren(
        node,
        placeholderOption,
        items.map((item) => createElement("option", item.label)),
      );
    }
    node.selectedIndex = 1 + items.findIndex((item) => toText(item.value) === toText(entry.value));
  };
  return { node, update };
}

function createOptionGroup(type, definition, binding) {
  let items = [];
  let inputs = [];
  const name = generateId();
  const onchange = () => {
    const checkedValues = items
      .filter((_, index) => inputs[index].checked)
      .map((item) => item.value);
    binding.setValue(type === "radio" ? checkedValues[0] : checkedValues);
  };
  const searchBox = renderSearchBox((matchesFilter) => {
    for (const label of body.children) label.hidden = !matchesFilter(label.textContent);
  });
  const body = createElement(`.options.${type}`, { onchange });
  const update = (entry) => {
    const selected = type === "radio" ? [entry.value] : toArray(entry.value);
    const nextItems = buildItems(definition, entry, selected);
    if (!isJsonEqual(items, nextItems)) {
      items = nextItems;
      inputs = items.map(() => createElement("input", { type, name }));
      setChildren(
        body,
        items.map((item, index) =>
          createElement("label.checkbox-label", inputs[index], item.label),
        ),
      );
      searchBox.value = "";
    }
    searchBox.hidden = items.length < MIN_ITEMS_FOR_SEARCH;
    const selectedKeys = new Set(selected.map(toText));
    items.forEach((item, index) => (inputs[index].checked = selectedKeys.has(toText(item.value))));
  };
  return { node: createElement(".stack.compact", searchBox, body), update };
}
