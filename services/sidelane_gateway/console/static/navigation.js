// The navigation menu. Each item has its required permission and its routes.

import { renderCallApprovalPage } from "./approvals/call.js";
import { renderInboxPage } from "./approvals/inbox.js";
import { renderApprovalCount } from "./approvals/menu_count.js";
import { credentialResource, organizationResource, userResource } from "./editors/access.js";
import { agentResource, renderScenarioPage, suiteResource } from "./editors/agents.js";
import { buildEditorRoutes } from "./editors/editor.js";
import { issuerResource } from "./editors/issuers.js";
import { keyResource } from "./editors/keys.js";
import { modelResource } from "./editors/models.js";
import { oauthClientResource } from "./editors/oauth_clients.js";
import { policyResource } from "./editors/policies.js";
import { publicationResource } from "./editors/publications.js";
import { scheduleResource } from "./editors/schedules.js";
import {
  aliasResource,
  connectorResource,
  mcpServerResource,
  scriptResource,
  toolsetResource,
  workflowResource,
} from "./editors/tools.js";
import { renderAssistantPage } from "./forms/assistant.js";
import { renderFormPage } from "./forms/form.js";
import { renderFormListPage } from "./forms/form_list.js";
import { renderImportListPage, renderImportPage } from "./imports/pages.js";
import { renderJobPage } from "./jobs/job.js";
import { renderJobListPage } from "./jobs/job_list.js";
import { renderScheduleListPage } from "./jobs/schedules.js";
import { renderStoredJobListPage } from "./jobs/stored_jobs.js";
import { hasPermission } from "./lib/session.js";
import { renderAuditPage } from "./pages/audit.js";
import { renderCataloguePage } from "./pages/catalogue.js";
import { renderConnectionsPage } from "./pages/connections.js";
import { renderOffersPage } from "./pages/offers.js";
import { renderEndUserUsagePage } from "./pages/end_user_usage.js";
import { renderOverviewPage } from "./pages/overview.js";
import { renderChatPage } from "./pages/playground/chat.js";
import { renderToolCallPage } from "./pages/playground/tool_call.js";
import { renderToolsetPage } from "./pages/playground/toolset.js";
import { renderRunListPage, renderRunPage } from "./pages/runs.js";
import { renderTraceListPage, renderTracePage } from "./pages/traces.js";

const createPageItem = (url, title, icon, permission, renderPage, ...extraRoutes) => ({
  url,
  title,
  icon,
  permission,
  routes: [[url.slice(1), renderPage], ...extraRoutes],
});

/** Without it, a direct link would show a form that the API rejects only on submission. */
const withPermissionCheck =
  (permission, renderPage) =>
  (...parameters) => {
    if (!hasPermission(permission)) throw new Error("You do not have permission to open it.");
    return renderPage(...parameters);
  };

const createEditorItem = (resource, permission = "manage", ...extraRoutes) => ({
  ...resource,
  permission,
  routes: [...buildEditorRoutes(resource), ...extraRoutes].map(([pattern, renderPage]) => [
    pattern,
    withPermissionCheck(permission, renderPage),
  ]),
});

export const MENU = {
  "": [
    createPageItem("/overview", "Overview", "chart", "read", renderOverviewPage),
    createPageItem(
      "/playground",
      "Playground",
      "play",
      "tools",
      renderToolCallPage,
      ["playground/chat", renderChatPage],
      ["playground/toolset", renderToolsetPage],
    ),
    {
      ...createPageItem("/approvals", "Approvals", "check", "approvals", renderInboxPage, [
        "approvals/*",
        renderCallApprovalPage,
      ]),
      renderCount: renderApprovalCount,
    },
  ],
  Tools: [
    createPageItem("/tools", "Catalogue", "tools", "tools", renderCataloguePage),
    ...[
      connectorResource,
      mcpServerResource,
      scriptResource,
      workflowResource,
      aliasResource,
      toolsetResource,
    ].map((resource) => createEditorItem(resource)),
    createPageItem("/imports", "OpenAPI imports", "inbox", "manage", renderImportListPage, [
      "imports/*",
      renderImportPage,
    ]),
  ],
  Agents: [
    createEditorItem(agentResource),
    createEditorItem(suiteResource, "manage", ["eval_suites/*/scenarios/*", renderScenarioPage]),
    createEditorItem(scheduleResource),
  ],
  Forms: [
    createPageItem("/forms", "Forms", "form", "list_forms", renderFormListPage, [
      "forms/*",
      renderFormPage,
    ]),
    createPageItem("/assistant", "Assistant", "chat", "resolve_field", renderAssistantPage),
    createPageItem("/jobs", "Jobs", "list", "get_job", renderJobListPage, [
      "jobs/*",
      renderJobPage,
    ]),
    createPageItem("/planner", "Planner", "calendar", "list_schedules", renderScheduleListPage),
    createPageItem(
      "/stored",
      "Stored jobs",
      "bookmark",
      "list_stored_jobs",
      renderStoredJobListPage,
    ),
  ],
  Activity: [
    createPageItem("/runs", "Runs", "pulse", "read", renderRunListPage, ["runs/*", renderRunPage]),
    createPageItem("/traces", "Traces", "trace", "read", renderTraceListPage, [
      "traces/*",
      renderTracePage,
    ]),
    createPageItem("/audit", "Audit", "list", "read", renderAuditPage),
    createPageItem("/usage", "End users", "user", "read", renderEndUserUsagePage),
  ],
  Sharing: [
    createEditorItem(publicationResource),
    createPageItem("/offers", "Shared with you", "inbox", "manage", renderOffersPage),
  ],
  Access: [
    createEditorItem(keyResource),
    createEditorItem(userResource, "accounts"),
    createEditorItem(policyResource),
    createEditorItem(issuerResource),
    createEditorItem(oauthClientResource),
    createPageItem("/connections", "Connections", "plug", "read", renderConnectionsPage),
  ],
  Settings: [
    createEditorItem(credentialResource, "accounts"),
    createEditorItem(modelResource),
    createEditorItem(organizationResource, "admin"),
  ],
};

export const MENU_ITEMS = Object.values(MENU).flat();
export const ROUTES = MENU_ITEMS.flatMap((menuItem) => menuItem.routes);
