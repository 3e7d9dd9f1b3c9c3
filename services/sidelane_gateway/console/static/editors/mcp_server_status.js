// The status of an MCP server: its tools, and the changes that `pin_tools` holds.

import { createSchemaFields } from "../inputs/declaration_inputs.js";
import { getJson, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { reloadRoute } from "../lib/router.js";
import {
  renderAlert,
  renderBadge,
  renderButton,
  renderCard,
  renderDescriptionList,
  showToast,
} from "../ui/components.js";
import { confirmDiscardEdits, showFormDialog } from "../ui/dialogs.js";
import { renderDiff } from "../ui/diff.js";
import { renderRefreshing } from "../ui/refresh.js";
import { renderToolList, renderWarnings } from "./common.js";

const PENDING_REFRESH_MILLISECONDS = 1000;

export function renderRefreshButtons(server) {
  const requestRefresh = (body) => postJson(`/mcp_servers/${server.id}/refresh`, body);
  const renderRefreshButton = (label, refresh) =>
    renderButton(label, async () => {
      if (!(await confirmDiscardEdits())) return;
      try {
        await refresh();
      } finally {
        reloadRoute();
      }
    });
  const fields = createSchemaFields("tool_variables", server.call_variables);
  const title = "Values for this one read";
  return [
    renderRefreshButton("Read its tools again", requestRefresh),
    fields.length > 0 &&
      renderRefreshButton("Read with values", () =>
        showFormDialog({ title, fields, submitLabel: "Read", submit: requestRefresh }),
      ),
  ];
}

export function renderServerStatus({ id }) {
  const url = `/mcp_servers/${id}`;
  return renderRefreshing({
    fetchData: () => Promise.all([getJson(url), getJson(`${url}/changes`)]),
    getDelay: ([server]) =>
      server.status === "pending" ? PENDING_REFRESH_MILLISECONDS : undefined,
    render: async ([server, heldChanges], refresh) => [
      server.last_error && renderAlert("danger", server.last_error),
      // The card of held changes replaces the warning that links to their API route.
      renderWarnings({
        warnings: server.warnings.filter((text) => !text.includes(`/${server.name}/changes`)),
      }),
      heldChanges.digest && renderHeldChanges(url, heldChanges, refresh),
      renderCard(
        "Its tools",
        renderDescriptionList({
          Status: renderBadge(server.status),
          Protocol: server.protocol_version,
        }),
        await renderToolList(server.tools, (tool) => tool.tool_name, {
          Description: (tool) => createElement("p.truncate", tool.description),
        }),
      ),
    ],
  });
}

function renderHeldChanges(url, { digest, tools, instructions }, refresh) {
  const acceptChanges = async (toolNames) => {
    try {
      await postJson(`${url}/changes/accept`, { digest, tools: toolNames });
      showToast("Accepted.");
    } catch (error) {
      if (error.status !== 409) throw error;
      showToast("The server changed again, so nothing was accepted. Review it again.", "danger");
    }
    await refresh();
  };
  const renderToolChange = ({ name, change, before, after }) =>
    createElement(
      ".stack.compact",
      { "data-key": name },
      createElement(
        ".actions.space-between",
        createElement("h3", name, " ", renderBadge("warning", change)),
        renderButton(`Accept ${name}`, () => acceptChanges([name]), ".small"),
      ),
      renderDiff(before ?? undefined, after ?? undefined),
    );
  return renderCard(
    "Held changes",
    createElement("p.muted", "The server changed these. Models see them once you accept them."),
    tools.map(renderToolChange),
    instructions &&
      createElement(
        ".stack.compact",
        createElement("h3", "Instructions"),
        renderDiff(instructions.before, instructions.after),
      ),
    createElement(
      ".actions.align-end",
      renderButton("Accept all", () => acceptChanges(), ".primary"),
    ),
  );
}
