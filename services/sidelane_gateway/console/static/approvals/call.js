// The page of one held tool call.

import { createTextArea } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { encodePath, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { reloadRoute } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import {
  renderAlert,
  renderBadge,
  renderButton,
  renderCard,
  renderChips,
  renderDescriptionList,
  renderLink,
  renderPage,
} from "../ui/components.js";
import { showFormDialog } from "../ui/dialogs.js";
import { renderRefreshing } from "../ui/refresh.js";
import { renderCustomer } from "./customer.js";
import { getExactJson, renderExactJson, renderExactText } from "./exact_text.js";
import { refreshApprovalCount } from "./menu_count.js";

const OUTCOMES_BY_STATUS = {
  approved: ["success", "It was approved. The identical call runs once, when it is made again."],
  used: ["success", "It was approved, and the call was made."],
  rejected: ["warning", "It was rejected."],
  expired: ["warning", "It expired, and the call did not run."],
};

export function describeActor({ user, key }, keyName) {
  return user ?? (key ? `Key ${keyName ?? key}` : "Sidelane");
}

export function renderApprovalStatus(status) {
  return renderBadge(["approved", "used"].includes(status) ? "success" : status, status);
}

export function renderCallApprovalPage(_, id) {
  const url = encodePath`/approvals/${id}`;
  return renderRefreshing({
    fetchData: () => getExactJson(url),
    render: (approval) => renderApproval(approval, url),
  });
}

function renderApproval(approval, url) {
  const { target, requested_by: requester, decided_by: decider } = approval;
  const isPending = approval.status === "pending";
  const canRead = hasPermission("read");
  const summary = renderDescriptionList({
    "Requested by": renderExactText(describeActor(requester, approval.key_name)),
    Requested: formatDateTime(approval.created_at),
    Expires: isPending && formatDateTime(approval.expires_at),
    "Decided by": decider && renderExactText(describeActor(decider)),
    Decided: formatDateTime(approval.decided_at),
    Reason: approval.reason && renderExactText(approval.reason),
    Policies: approval.policies.length > 0 && renderChips(approval.policies),
    Run:
      canRead &&
      approval.parent?.startsWith("run_") &&
      renderLink(`#/runs/${approval.parent}`, "Open the run"),
    Trace:
      canRead && approval.trace_id && renderLink(`#/traces/${approval.trace_id}`, "Open the trace"),
  });
  const customer = renderCustomer(
    requester.end_user,
    approval.variables,
    approval.secret_variables,
  );
  const page = renderPage(
    {
      title: approval.tool,
      subtitle: renderExactText(approval.message),
      status: renderApprovalStatus(approval.status),
      backLink: ["Approvals", "#/approvals"],
    },
    !isPending && renderAlert(...OUTCOMES_BY_STATUS[approval.status]),
    renderCard("", summary),
    renderCard("For", customer ?? createElement("p.muted", "No end user and no variables.")),
    renderCard(`Arguments of version ${approval.version}`, renderExactJson(approval.arguments)),
    target &&
      renderCard(
        `It calls ${target.tool}, version ${target.version}, with`,
        renderExactJson(target.arguments),
      ),
    isPending && renderDecisionCard(approval, url),
  );
  page.classList.add("review");
  return page;
}

function renderDecisionCard(approval, url) {
  const approveCall = async () => {
    await postJson(`${url}/approve`, { payload_hash: approval.payload_hash });
    showDecision();
  };
  const rejectCall = async () => {
    const isRejected = await showFormDialog({
      title: `Reject this call of ${approval.tool}?`,
      fields: [
        defineField("reason", "Reason", createTextArea(), {
          help: "Optional. The caller and its model read it.",
        }),
      ],
      submitLabel: "Reject the call",
      submit: ({ reason }) => postJson(`${url}/reject`, { reason: reason ?? "" }),
    });
    if (isRejected) showDecision();
  };
  const notes = [
    approval.is_own_request
      ? "This call is your own request, so another user must approve it."
      : "Approving lets exactly this call run, once.",
    approval.approver === "caller" && " The application's own user may also answer.",
  ];
  return renderCard(
    "",
    createElement("p.muted", notes),
    createElement(
      ".actions.decision",
      !approval.is_own_request && renderButton("Approve", approveCall, ".primary"),
      renderButton("Reject", rejectCall),
    ),
  );
}

export function showDecision() {
  refreshApprovalCount();
  reloadRoute();
}
