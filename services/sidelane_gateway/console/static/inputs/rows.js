// An input for a list of rows that can be added and removed.

import { createElement } from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { renderButton, renderIconButton } from "../ui/components.js";
import { renderIcon } from "../ui/icons.js";
import { createFieldGroup, keepUnshownKeys } from "./group.js";

/**
 * @param {object} options
 * @param {string} options.itemName Used in the labels of the add and remove buttons.
 * @param {unknown[]} options.columns The fields of one row.
 * @param {(value: any, record: any) => any[]} [options.toRows]
 * @param {(rows: any[], initialValue: any) => any} [options.fromRows]
 * @param {boolean} [options.keepsUnshownKeys] A row keeps its keys that no column shows.
 */
export const createRowsInput =
  ({ itemName, columns, toRows = (value) => value, fromRows = (rows) => rows, keepsUnshownKeys }) =>
  (value, record) => {
    const editors = new Set();
    const body = createElement(".rows");
    const blankRow = createFieldGroup(columns)({}).read();

    function addRow(row) {
      const editor = { ...createFieldGroup(columns)(row), initialRow: row };
      const removeRow = () => {
        editors.delete(editor);
        rowNode.remove();
        addButton.focus();
        body.dispatchEvent(new Event("input", { bubbles: true }));
      };
      const rowNode = createElement(
        ".row",
        editor.node,
        renderIconButton("close", `Remove ${itemName}`, removeRow),
      );
      editors.add(editor);
      body.append(rowNode);
      return rowNode;
    }

    const addBlankRow = () => addRow({}).querySelector("input, select").focus();
    const addButton = renderButton([renderIcon("plus"), `Add ${itemName}`], addBlankRow, ".small");
    if (value) toRows(value, record).forEach(addRow);
    const getFilledEditors = () =>
      [...editors].filter((editor) => !isJsonEqual(editor.read(), blankRow));
    const readRow = (editor) =>
      keepsUnshownKeys ? keepUnshownKeys(editor.initialRow, editor.read(), columns) : editor.read();
    const read = () => fromRows(getFilledEditors().map(readRow), value);

    /** `path` starts with the index of a row, or with its name if the rows read as an object. */
    function findEntry(path) {
      const [rowKey, ...innerKeys] = path.split(".");
      const editor = getRowEditor(rowKey);
      if (!editor) return undefined;
      return (
        editor.findEntry(innerKeys.join(".")) ?? {
          entry: editor.getVisibleEntries()[0],
          isExact: !innerKeys.length,
        }
      );
    }

    function getRowEditor(rowKey) {
      try {
        return Array.isArray(read())
          ? getFilledEditors()[rowKey]
          : getFilledEditors().find((editor) => editor.read().name === rowKey);
      } catch {
        // A row became invalid while the request was in flight.
        return undefined;
      }
    }

    const node = createElement(".stack.compact", body, createElement("div", addButton));
    return { node, read, findEntry };
  };

/** Maps each row's `name` to `getValue(row)`. Throws if a name is missing or duplicated. */
export function rowsToObject(rows, getValue) {
  const names = rows.map((row) => row.name);
  if (names.includes(null)) throw new Error("Each row needs a name.");
  const duplicateName = names.find((name, index) => names.indexOf(name) < index);
  if (duplicateName) throw new Error(`${duplicateName} is there twice.`);
  return Object.fromEntries(rows.map((row) => [row.name, getRowValue(row, getValue)]));
}

export function objectToRows(object, buildRow) {
  return Object.entries(object ?? {}).map(([name, value]) => ({ name, ...buildRow(value, name) }));
}

function getRowValue(row, getValue) {
  try {
    return getValue(row);
  } catch (error) {
    throw new Error(`${row.name}: ${error.message}`, { cause: error });
  }
}
