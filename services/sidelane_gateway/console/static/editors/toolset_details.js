// What a toolset offers, which variables it needs, and how a client connects to it.

import { createSelect } from "../inputs/basic.js";
import { createLabelledField } from "../inputs/group.js";
import { getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import {
  renderCard,
  renderCodeBlock,
  renderCopyButton,
  renderDescriptionList,
  renderLink,
  renderTable,
} from "../ui/components.js";
import { renderRefreshing } from "../ui/refresh.js";
import { buildClientConfigs } from "./client_configs.js";
import { renderToolList, renderWarnings } from "./common.js";

export function renderToolsetDetails(record) {
  const selection = { clientName: undefined };
  return renderRefreshing({
    data: record,
    fetchData: () => getJson(`/toolsets/${record.id}`),
    render: async (toolset) => [
      renderWarnings(toolset),
      renderCard(
        "What it offers",
        renderDescriptionList({
          "MCP endpoint": createElement("code", location.origin + toolset.mcp_path),
        }),
        await renderToolList(toolset.members, (member) => member.tool, {
          "Offered as": (member) => member.name,
        }),
      ),
      renderVariablesCard(toolset.call_variables),
      renderClientCard(toolset, selection),
    ],
  });
}

function renderVariablesCard({ properties, required }) {
  const columns = {
    Variable: ([name]) => createElement("code", name),
    Type: ([, schema]) => (schema["x-secret"] ? "secret" : schema.type),
    Required: ([name]) => (required.includes(name) ? "Yes" : "No"),
    Description: ([, schema]) => schema.description,
  };
  const rows = Object.entries(properties);
  return renderCard(
    "Variables that its tools need",
    rows.length ? renderTable(columns, rows) : createElement("p.muted", "None."),
  );
}

/** `selection` retains the chosen client when the card is rendered again. */
function renderClientCard(toolset, selection) {
  const configs = buildClientConfigs(toolset);
  const select = createSelect(Object.keys(configs))(selection.clientName);
  const codeBlock = renderCodeBlock(configs[select.read()]);
  select.node.addEventListener("change", () => {
    selection.clientName = select.read();
    setChildren(codeBlock, configs[select.read()]);
  });
  return renderCard(
    "Connect a client",
    createElement(
      "p.muted",
      "A client needs a ",
      renderLink("#/keys/new", "key", ".underlined"),
      " with the scope call that allows these tools. Whoever holds the configuration can change " +
        "the values in it, so give a customer a key with bound values instead.",
    ),
    createLabelledField({ label: "Client", node: select.node }).node,
    codeBlock,
    createElement(
      ".actions.align-end",
      renderCopyButton(() => codeBlock.textContent),
    ),
  );
}
