// The approvals inbox: tool calls and form jobs that wait for the user's decision.

import { getJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { toText } from "../lib/json.js";
import { hasPermission } from "../lib/session.js";
import { renderEmptyState, renderLink, renderPage, renderTabs } from "../ui/components.js";
import { renderList } from "../ui/list.js";
import { describeActor, renderApprovalStatus } from "./call.js";
import { getExactJson, renderExactText } from "./exact_text.js";
import { refreshApprovalCount } from "./menu_count.js";

const MAX_JOBS = 1000;

export async function renderInboxPage({ query }) {
  const showsAll = query.show === "all" && hasPermission("approve");
  const fetchPage = async (cursor, limit) => {
    const [jobRows, callPage] = await Promise.all([
      showsAll || cursor ? [] : fetchJobRows(),
      fetchCallPage({ status: !showsAll && "pending", cursor, limit }),
    ]);
    refreshApprovalCount();
    return { ...callPage, data: [...jobRows, ...callPage.data] };
  };
  const list = await renderList({
    fetchPage,
    emptyState: renderEmptyState(
      "check",
      showsAll ? "No call was held" : "Nothing waits for you",
      "A policy can hold a tool call for approval, and a form can hold its job.",
    ),
    columns: {
      Request: (row) => [
        renderLink(row.href, row.title, ".name"),
        createElement("p.muted.truncate", renderExactText(row.message)),
      ],
      ...(showsAll && { Status: (row) => renderApprovalStatus(row.status) }),
      "Requested by": (row) => renderExactText(row.requester),
      For: (row) => createElement("span.truncate", renderExactText(row.customer)),
      Since: (row) => createElement("time", formatDateTime(row.createdAt)),
    },
  });
  const tabs = renderTabs([
    ["Waiting", "#/approvals", !showsAll],
    ["All calls", "#/approvals?show=all", showsAll],
  ]);
  return renderPage(
    {
      title: "Approvals",
      subtitle: "Nothing here runs until a person approves it.",
      actions: hasPermission("approve") && tabs,
    },
    list,
  );
}

async function fetchJobRows() {
  if (!hasPermission("get_job")) return [];
  const { records } = await getJson("/api/v2/job/approvals", { records: MAX_JOBS });
  return records.map((job) => ({
    href: `#/jobs/${job.id}`,
    title: `#${job.id} ${job.form}`,
    message: job.approval.message || job.approval.title,
    requester: job.requested_by.join(", "),
    createdAt: job.start,
  }));
}

async function fetchCallPage(query) {
  if (!hasPermission("approve")) return { data: [] };
  const page = await getExactJson("/approvals", query);
  // Jobs are requested separately, because deciding them does not need the scope `approve`.
  const calls = page.data.filter((approval) => approval.kind === "tool_call");
  const data = calls.map((approval) => ({
    href: `#/approvals/${approval.id}`,
    title: approval.tool,
    message: approval.message,
    status: approval.status,
    requester: describeActor(approval.requested_by, approval.key_name),
    customer: describeCustomer(approval),
    createdAt: approval.created_at,
  }));
  return { ...page, data };
}

function describeCustomer({ variables, requested_by: { end_user: endUser } }) {
  const pairs = Object.entries(variables ?? {}).map(([name, value]) => `${name}: ${toText(value)}`);
  return pairs.join(", ") || (endUser && `End user ${endUser}`);
}
