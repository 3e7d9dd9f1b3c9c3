// The report of an import, or of its preview.

import { createElement } from "../lib/dom.js";
import {
  renderBadge,
  renderButton,
  renderChips,
  renderCodeBlock,
  renderDescriptionList,
  renderLink,
} from "../ui/components.js";
import { showMessageDialog } from "../ui/dialogs.js";
import { renderChanges } from "../ui/diff.js";
import { createSinglePageFetcher, renderList } from "../ui/list.js";

// The labels of each action in a preview and in a result, and its badge's status.
const ACTIONS = {
  skipped: ["Skip", "Skipped", "warning"],
  removed: ["Delete", "Deleted", "error"],
  kept: ["Not in the document", "Not in the document", "warning"],
  updated: ["Update", "Updated", "pending"],
  created: ["Create", "Created", "ok"],
  unchanged: ["Unchanged", "Unchanged", "unchanged"],
};

export function hasChanges({ imported, missing }) {
  return [...imported, ...missing].some(({ action }) => !["unchanged", "kept"].includes(action));
}

export async function renderReport({ name, preview, imported, skipped, missing }) {
  const rowsByAction = Object.groupBy(
    [...imported, ...missing, ...skipped.map((row) => ({ ...row, action: "skipped" }))],
    (row) => row.action,
  );
  const getLabel = (action) => ACTIONS[action][preview ? 0 : 1];
  const actions = Object.keys(ACTIONS);
  const counts = actions.map((action) => [getLabel(action), rowsByAction[action]?.length]);
  const rowList = await renderList({
    fetchPage: createSinglePageFetcher(actions.flatMap((action) => rowsByAction[action] ?? [])),
    getSearchText: (row) => `${row.name} ${row.operation} ${getLabel(row.action)}`,
    emptyState: createElement("p.muted", "No operation is selected."),
    columns: {
      Connector: (row) => [
        row.id && !preview
          ? renderLink(`#/api_connectors/${row.id}`, row.name, ".name")
          : createElement("span.name", row.name),
        createElement("p.muted", createElement("code", row.operation)),
        [row.reason, ...(row.warnings ?? [])].map((text) => text && createElement("p.help", text)),
      ],
      Action: (row) => renderBadge(ACTIONS[row.action][2], getLabel(row.action)),
      "Call variables": (row) => row.tool_name && renderChips(row.required_tool_variables, "None"),
      "": renderDetailsButton,
    },
  });
  return [renderDescriptionList({ Import: name, ...Object.fromEntries(counts) }), rowList];
}

function renderDetailsButton({ name, changes, connector }) {
  if (changes?.length) {
    // In a report, null represents an absent value.
    const definedChanges = changes.map(({ path, before, after }) => ({
      path,
      before: before ?? undefined,
      after: after ?? undefined,
    }));
    const showChanges = () => showMessageDialog(name, renderChanges(definedChanges));
    return renderButton("Show changes", showChanges, ".small");
  }
  const showConnector = () => showMessageDialog(name, renderCodeBlock(connector));
  return connector && renderButton("Show", showConnector, ".small");
}
