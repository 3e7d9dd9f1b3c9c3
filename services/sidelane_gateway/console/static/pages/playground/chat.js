// A conversation with an agent.

import { createAutocompleteInput, createTextArea } from "../../inputs/basic.js";
import { createKeyValueInput, fetchNames } from "../../inputs/declaration_inputs.js";
import { defineField, renderForm } from "../../inputs/group.js";
import { encodePath, getJson, readJsonBody, sendRequest } from "../../lib/api.js";
import { createElement, setChildren } from "../../lib/dom.js";
import { hasPermission } from "../../lib/session.js";
import {
  renderAlert,
  renderBadge,
  renderButton,
  renderCodeBlock,
  renderEmptyState,
} from "../../ui/components.js";
import { renderComparison, renderToolCall } from "./comparison.js";
import { createPicker, createVariableFields, mergeVariables, renderPlayground } from "./inputs.js";

const AGENT_PREFIX = "agent__";

export async function renderChatPage({ query }) {
  const fetchAgentNames = async () =>
    (await fetchNames("/tools"))
      .filter((name) => name.startsWith(AGENT_PREFIX))
      .map((name) => name.slice(AGENT_PREFIX.length));
  const picker = createPicker(
    "agent",
    "Agent",
    createAutocompleteInput(fetchAgentNames, "Type to search"),
    "#/playground/chat",
    query,
  );
  if (!query.agent) {
    return renderPlayground(
      "agent",
      picker.node,
      renderEmptyState("chat", "Choose an agent", "See which values its tools get."),
    );
  }
  // Reading the call variables of an agent's tools requires the `manage` scope.
  const url = hasPermission("manage")
    ? encodePath`/agents/${query.agent}`
    : encodePath`/tools/${AGENT_PREFIX + query.agent}`;
  const { call_variables: variableSchema, instructions } = await getJson(url);
  const resultNode = createElement(".stack", { tabindex: -1 });
  const transcript = [
    instructions &&
      createElement(
        "details",
        createElement("summary", "Its instructions"),
        renderCodeBlock(instructions),
      ),
  ];
  let previousResponseId;
  let isSending = false;

  /** `onAccepted` is called before the response's items are added to the transcript. */
  async function sendTurn(input, values, onAccepted) {
    if (isSending) throw new Error("Wait for the current response.");
    const { agent, ...userInput } = values;
    const body = {
      agent: { name: query.agent, ...agent },
      input,
      previous_response_id: previousResponseId,
      tool_variables: mergeVariables(userInput),
    };
    isSending = true;
    const httpResponse = await sendRequest("POST", "/responses", body).finally(() => {
      isSending = false;
    });
    const response = await readJsonBody(httpResponse);
    previousResponseId = response.id;
    onAccepted();
    // An answer counts only with the variables of the held call, which `values` retains.
    const sendAnswer = (answer, onAnswered) => sendTurn([answer], values, onAnswered);
    transcript.push(response.output.map((item) => renderOutputItem(item, sendAnswer)));
    if (response.status === "incomplete") {
      const { reason } = response.incomplete_details;
      transcript.push(renderAlert("warning", `This response is incomplete (${reason}).`));
    }
    const traceId = httpResponse.headers.get("x-trace-id") ?? "";
    const comparison = await renderComparison({
      body,
      userInput,
      variableSchema,
      transcript,
      traceId,
    });
    setChildren(resultNode, comparison).scrollIntoView({ block: "nearest" });
    if (document.activeElement === document.body) resultNode.focus({ preventScroll: true });
  }

  const fields = [
    "Conversation, which the model reads",
    defineField("input", "Message", createTextArea("Which of my orders are still open?", 3)),
    defineField(
      "agent.variables",
      "Values for its instructions",
      createKeyValueInput("agent variable"),
    ),
    ...createVariableFields(variableSchema),
  ];
  const submit = ({ input, ...values }) => {
    picker.requireUnchanged();
    return sendTurn(input, values, () => {
      transcript.push(createElement(".chat-bubble.from-user", input));
      const messageInput = editor.querySelector("textarea");
      if (messageInput.value === input) messageInput.value = "";
    });
  };
  const editor = renderForm({ fields, submitLabel: "Send", submit });
  return renderPlayground("agent", picker.node, createElement(".two-columns", editor), resultNode);
}

function renderOutputItem(item, sendAnswer) {
  if (item.type === "mcp_call") return renderToolCall(item);
  if (item.type === "mcp_approval_request") return renderApprovalRequest(item, sendAnswer);
  const texts = item.type === "message" && item.content.map((part) => part.text ?? part.refusal);
  return texts && createElement(".chat-bubble", texts);
}

function renderApprovalRequest(request, sendAnswer) {
  const answerRequest = (approve) =>
    sendAnswer({ type: "mcp_approval_response", approval_request_id: request.id, approve }, () =>
      setChildren(actions, approve ? renderBadge("ok", "approved") : renderBadge("rejected")),
    );
  const actions = createElement(
    ".actions",
    renderButton("Approve", () => answerRequest(true), ".primary"),
    renderButton("Reject", () => answerRequest(false)),
  );
  return createElement(
    ".stack.compact",
    createElement(
      "p",
      "May ",
      createElement("code.name", request.name),
      " run with these arguments?",
    ),
    renderCodeBlock(request.arguments),
    actions,
  );
}
