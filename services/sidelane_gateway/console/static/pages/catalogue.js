// Every tool that the signed-in key or user may call.

import { renderPlaygroundLink, renderVariableNames } from "../editors/common.js";
import { createElement } from "../lib/dom.js";
import { hasPermission } from "../lib/session.js";
import { renderEmptyState, renderLink, renderPage } from "../ui/components.js";
import { createPageFetcher, renderList } from "../ui/list.js";

export function renderAddConnectorLink() {
  return (
    hasPermission("manage") &&
    renderLink("#/api_connectors/new", "Add a connector", ".button.primary")
  );
}

function renderEmptyCatalogue() {
  const addConnectorLink = renderAddConnectorLink();
  const hint = addConnectorLink
    ? "Connect an API or an MCP server first."
    : "Ask a manager for access to one.";
  return renderEmptyState("tools", "No tools yet", hint, addConnectorLink);
}

export async function renderCataloguePage() {
  const toolList = await renderList({
    fetchPage: createPageFetcher("/tools"),
    getSearchText: (tool) => `${tool.name} ${tool.description}`,
    emptyState: renderEmptyCatalogue(),
    columns: {
      Tool: (tool) => [
        createElement("code.name", tool.name),
        createElement("p.muted.truncate", tool.description),
      ],
      "Call variables": renderVariableNames,
      "": (tool) => renderPlaygroundLink(tool.name, ".button.small"),
    },
  });
  return renderPage({ title: "Catalogue", subtitle: "Every tool that you may call." }, toolList);
}
