// The chat assistant. The model can only propose form values; the user launches the job.

import { createSelect, createTextArea } from "../inputs/basic.js";
import { postIdempotent } from "../jobs/idempotency.js";
import { callFormTool, postJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { fetchSession, hasPermission } from "../lib/session.js";
import { trackEdits } from "../lib/unsaved_edits.js";
import {
  renderAlert,
  renderButton,
  renderCard,
  renderChips,
  renderEmptyState,
  renderLink,
  renderPage,
  runWithBusyState,
} from "../ui/components.js";
import { createApprovalPanel, createToolVariablesInput } from "./approval.js";
import { createFieldSet } from "./fields.js";
import { copyPrivateValues } from "./private_values.js";
import { getFieldDefinitions } from "./wizard.js";

export async function renderAssistantPage() {
  const [{ models }, { forms }] = await Promise.all([
    fetchSession(),
    callFormTool("list_forms", {}),
  ]);
  const formNames = forms.filter((form) => form.enableForChat).map((form) => form.name);
  const header = {
    title: "Assistant",
    subtitle: "It fills in a form with you. Only you can launch it.",
  };
  if (!formNames.length) {
    return renderPage(
      header,
      renderEmptyState(
        "chat",
        "No form is open to chat",
        "Set enableForChat: true in a form's file.",
      ),
    );
  }
  if (!models.length) {
    const addModelLink =
      hasPermission("admin") && renderLink("#/models/new", "Add a model", ".button.primary");
    return renderPage(
      header,
      renderEmptyState("chat", "No model yet", "The deployment's admin adds one.", addModelLink),
    );
  }
  const modelSelect = createSelect(models)();
  modelSelect.node.ariaLabel = "Model";
  return renderPage(
    { ...header, actions: modelSelect.node },
    renderConversation(modelSelect, formNames),
  );
}

function renderConversation(modelSelect, formNames) {
  const greeting = createElement(
    ".chat-bubble",
    createElement("p", "Tell me what you need. I can fill in these forms:"),
    renderChips(formNames),
  );
  const log = createElement(".stack", { role: "log" }, greeting);
  const messageInput = createTextArea("Do not type passwords here. The form asks for them.", 2)();
  const sendButton = createElement("button.button.primary", "Send");
  let history = [];
  let pendingMessages = [];
  let activeProposalCard;

  async function sendMessage() {
    const text = messageInput.read()?.trim();
    if (!text) return;
    const userBubble = createElement(".chat-bubble.from-user", text);
    const sentCount = pendingMessages.length;
    messageInput.node.value = "";
    log.append(userBubble);
    activeProposalCard?.suspend();
    const body = {
      model: modelSelect.read(),
      message: text,
      history: [...history, ...pendingMessages],
    };
    const response = await postJson("/chat", body).catch((error) => {
      userBubble.remove();
      messageInput.node.value ||= text;
      throw error;
    });
    history = response.history;
    pendingMessages = pendingMessages.slice(sentCount);
    if (response.text) log.append(createElement(".chat-bubble", response.text));
    if (response.proposal) await showProposal(response.proposal);
    composer.scrollIntoView({ block: "nearest" });
  }

  async function showProposal(proposal) {
    // Only the newest proposal can be launched.
    const previousCard = activeProposalCard;
    activeProposalCard = await createProposalCard(proposal, previousCard, (job) => {
      activeProposalCard = null;
      pendingMessages.push({ role: "user", content: `I pressed Launch. It is job ${job.id}.` });
    });
    previousCard?.node.remove();
    log.append(activeProposalCard.node);
  }

  const onsubmit = (event) => {
    event.preventDefault();
    runWithBusyState(sendButton, sendMessage, (error) =>
      log.append(renderAlert("danger", error.message)),
    );
  };
  const composer = createElement("form.composer", { onsubmit }, messageInput.node, sendButton);
  messageInput.node.ariaLabel = "Message";
  messageInput.node.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  });
  return trackEdits(createElement(".stack.chat", log, composer), () =>
    Boolean(activeProposalCard || messageInput.read()),
  );
}

async function createProposalCard(proposal, previousCard, onLaunch) {
  const { form: name, values, storedJob, privateFields } = proposal;
  const form = await callFormTool("get_form", { name });
  const isCorrection = previousCard?.formName === name;
  if (isCorrection) copyPrivateValues(form, previousCard.values, values);
  const variablesInput = isCorrection
    ? previousCard.variablesInput
    : createToolVariablesInput(form);
  let isLaunched = false;
  const getExtraArguments = () => ({ storedJob, tool_variables: variablesInput.read() });
  const resultNode = createElement("div");

  async function launchJob() {
    const { payloadHash, formFingerprint } = panel.report;
    const launchRequest = {
      form: name,
      values,
      ...getExtraArguments(),
      expectedPayloadHash: payloadHash,
      formFingerprint,
    };
    try {
      const job = await postIdempotent("/chat/launch", launchRequest);
      isLaunched = true;
      privateInputs.remove();
      setChildren(
        resultNode,
        renderAlert(
          "success",
          "Launched as ",
          renderLink(`#/jobs/${job.id}`, `job ${job.id}`),
          ".",
        ),
      );
      setChildren(actions);
      onLaunch(job);
    } catch (error) {
      setChildren(resultNode, renderAlert("danger", error.message));
      setChildren(actions, renderButton("Review it again", reviewAgain));
    }
  }

  async function reviewAgain() {
    await fieldSet.refresh();
    setChildren(resultNode);
    setChildren(actions, hasPermission("launch_job") && launchButton);
  }

  /** The user's next message may be a correction, even if it results in no new proposal. */
  function suspend() {
    if (isLaunched) return;
    setChildren(resultNode, renderAlert("warning", "This does not include your latest message."));
    setChildren(actions, renderButton("Use it anyway", reviewAgain));
  }

  const launchButton = renderButton("Launch", launchJob, ".primary");
  const actions = createElement(".actions", hasPermission("launch_job") && launchButton);
  const panel = createApprovalPanel([launchButton]);
  const definitions = getFieldDefinitions(form).filter((definition) =>
    privateFields.includes(definition.name),
  );
  const fieldSet = createFieldSet({
    form,
    definitions,
    values,
    getExtraArguments,
    onReport: panel.update,
  });
  const note =
    definitions.length > 0 &&
    createElement("p.muted", "What you give here never reaches the model.");
  const variablesNode = createElement(
    "div",
    { oninput: fieldSet.handleChange },
    variablesInput.node,
  );
  const privateInputs = createElement(".stack", note, fieldSet.node, variablesNode);
  await fieldSet.refresh();
  const node = renderCard(name, privateInputs, panel.node, resultNode, actions);
  return { node, formName: name, values, variablesInput, suspend };
}
