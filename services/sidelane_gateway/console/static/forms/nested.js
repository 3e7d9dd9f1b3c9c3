// Controls with nested fields: lists, tables, subforms and wizard steps.

import { createElement } from "../lib/dom.js";
import { cloneJson, toArray, toText } from "../lib/json.js";
import { renderButton, renderIconButton, renderTable } from "../ui/components.js";
import { renderDialogActions, showDialog } from "../ui/dialogs.js";
import { renderIcon } from "../ui/icons.js";
import { replaceKeepingFocus } from "../ui/refresh.js";
import { trackValueEdits } from "./value_edits.js";

const MAX_COLUMNS = 5;

export function createSubformControl(definition, binding) {
  const fieldSet = binding.createNestedFieldSet(definition, binding.getUserValue() ?? {}, {
    onInput: binding.setValue,
  });
  const toggleStep = () => binding.setValue(includeCheckbox.checked ? fieldSet.values : undefined);
  const includeCheckbox = createElement("input", {
    type: "checkbox",
    checked: Boolean(binding.getUserValue()),
    onchange: toggleStep,
  });
  const update = (entry) => {
    fieldSet.node.hidden = !entry.visible;
    if (!entry.visible) return;
    // Until the user edits the subform, it starts from the value that the server resolved.
    if (binding.getUserValue() === undefined && !definition.isStep)
      Object.assign(fieldSet.values, omitOutput(entry.value));
    fieldSet.refresh();
  };
  const includeLabel =
    definition.optional &&
    createElement("label.checkbox-label", includeCheckbox, "Include this step");
  return {
    node: createElement(
      definition.isStep ? ".stack" : ".stack.nested",
      includeLabel,
      fieldSet.node,
    ),
    update,
  };
}

export function createTableControl(definition, binding) {
  const { updateMarker, deleteMarker, allowDelete = true, allowInsert = true } = definition;
  const isTracked = deleteMarker || updateMarker || !allowDelete;
  const insertMarker = definition.insertMarker ?? (isTracked ? "__inserted__" : undefined);
  const withMarker = (row, marker) => (marker ? { ...row, [marker]: true } : row);
  const body = createElement("div");
  const node = createElement(".stack.compact", { tabindex: -1 }, body);
  let rows = [];
  let focusRowIndex = -1;

  /** The first button of the row at `rowIndex` gets the focus once the rows are rendered. */
  function setRows(nextRows, rowIndex = -1) {
    // An inert button loses the focus, so `node` holds it until `update`.
    if (body.contains(document.activeElement)) node.focus({ preventScroll: true });
    focusRowIndex = rowIndex;
    // The row buttons have stale indexes until the next report is rendered.
    body.inert = true;
    binding.setValue((rows = nextRows));
  }

  async function addRow() {
    const row = await showRowDialog(
      definition.titleAdd ?? "Add a row",
      definition,
      binding,
      withMarker({}, insertMarker),
    );
    if (row) setRows([...rows, row]);
  }

  async function editRow(index) {
    const isNew = rows[index][insertMarker];
    const readonlyNames = isNew ? [] : toArray(definition.readonlyColumns);
    const row = await showRowDialog(
      definition.titleEdit ?? "Edit the row",
      definition,
      binding,
      rows[index],
      readonlyNames,
    );
    if (row) setRows(rows.with(index, isNew ? row : withMarker(row, updateMarker)), index);
  }

  function removeRow(index) {
    const isSoftDelete = deleteMarker && !rows[index][insertMarker];
    setRows(
      isSoftDelete
        ? rows.with(index, withMarker(rows[index], deleteMarker))
        : rows.toSpliced(index, 1),
    );
  }

  function renderRowActions(row, index) {
    if (row[deleteMarker]) {
      const restoreRow = () => setRows(rows.with(index, { ...rows[index], [deleteMarker]: false }));
      return createElement(
        ".actions.align-end",
        createElement("span.muted", "Deleted"),
        renderButton("Restore", restoreRow, ".small"),
      );
    }
    const canRemove = allowDelete || row[insertMarker];
    return createElement(
      ".actions.align-end",
      renderButton("Edit", () => editRow(index), ".small"),
      canRemove && renderIconButton("close", "Remove the row", () => removeRow(index)),
    );
  }

  function update(entry) {
    const resolvedRows = Array.isArray(entry.value) ? entry.value : [];
    const visibleColumns = binding
      .getNestedDefinitions(definition)
      .filter((column) => !column.hide && column.type !== "html");
    const columns = visibleColumns
      .slice(0, MAX_COLUMNS)
      .map((column) => [
        column.label ?? column.name,
        (row) => formatCell(row[column.name], column),
      ]);
    rows = binding.getUserValue() ?? resolvedRows.map(omitOutput);
    body.inert = false;
    replaceKeepingFocus(
      body,
      resolvedRows.length > 0 &&
        renderTable({ ...Object.fromEntries(columns), "": renderRowActions }, resolvedRows),
    );
    if (document.activeElement === node)
      body.querySelectorAll("tbody tr")[focusRowIndex]?.querySelector("button").focus();
  }

  if (allowInsert)
    node.append(
      createElement("div", renderButton([renderIcon("plus"), "Add a row"], addRow, ".small")),
    );
  return { node, update };
}

function showRowDialog(title, definition, binding, row, readonlyNames) {
  return showDialog(toText(title), (close) => {
    const fieldSet = binding.createNestedFieldSet(definition, cloneJson(row), { readonlyNames });
    const saveRow = async () => {
      if ((await fieldSet.validateAll())?.complete) close(fieldSet.values);
    };
    const saveButton = renderButton("Save the row", saveRow, ".primary");
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      if (!event.target.matches("input:not([type=file], [type=search])")) return;
      event.preventDefault();
      saveButton.click();
    };
    // The first report is rendered after the dialog opens, so no field was focusable until then.
    fieldSet.refresh().then(() => {
      if (!fieldSet.node.contains(document.activeElement))
        [...fieldSet.node.querySelectorAll("input, select, textarea")]
          .find((control) => control.checkVisibility() && !control.closest("[inert]"))
          ?.focus();
    });
    const fieldsNode = createElement("div", { onkeydown }, fieldSet.node);
    trackValueEdits(fieldsNode, fieldSet.values);
    return [fieldsNode, renderDialogActions(close, saveButton)];
  });
}

function omitOutput(resolvedRow) {
  const { __output__, ...values } = resolvedRow ?? {};
  return values;
}

function formatCell(value, definition) {
  if (definition.subform || definition.tableFields) return `${toArray(value).length} rows`;
  const getPreview = (item) =>
    item && typeof item === "object"
      ? (item.originalname ?? item[definition.previewColumn] ?? Object.values(item)[0])
      : item;
  return toArray(value).map(getPreview).map(toText).join(", ");
}
