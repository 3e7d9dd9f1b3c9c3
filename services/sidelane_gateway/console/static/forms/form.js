// The form page: the fields, the payload preview, and the launch, plan and store actions.

import { createDateTimeInput, createTextInput } from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { callFormToolIdempotent } from "../jobs/idempotency.js";
import { showStoreDialog, showUpdateDialog } from "../jobs/stored_jobs.js";
import { callFormTool, encodePath, getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { cloneJson, diffObjects, omitNulls, parseJson, toText } from "../lib/json.js";
import { navigateTo } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { discardEdits } from "../lib/unsaved_edits.js";
import { renderAlert, renderButton, renderCard, renderPage } from "../ui/components.js";
import { showFormDialog } from "../ui/dialogs.js";
import { createApprovalPanel, createToolVariablesInput } from "./approval.js";
import { createFieldSet } from "./fields.js";
import { sanitizeHtml } from "./sanitize_html.js";
import { trackValueEdits } from "./value_edits.js";
import { createWizard, getFieldDefinitions } from "./wizard.js";

const PASSWORD_NOTICE =
  "A job cannot be relaunched with changes while its form shows a password. Launch the form anew.";

export async function renderFormPage({ query }, name) {
  const [form, storedJob, jobValues] = await Promise.all([
    callFormTool("get_form", { name }),
    query.stored && getJson(encodePath`/api/v2/stored-jobs/${query.stored}`),
    query.relaunch && getJson(encodePath`/api/v2/job/${query.relaunch}/rawformdata`),
  ]);
  const values = jobValues || (storedJob ? parseJson(storedJob.form_data) : {});
  const initialValues = cloneJson(values);
  const variablesInput = createToolVariablesInput(form, () => fieldSet.handleChange());
  const verboseCheckbox = createElement("input", { type: "checkbox" });
  const errorNode = createElement("div");
  const relaunchErrorNode = createElement("div");
  const getExtraArguments = () => ({ tool_variables: variablesInput.read() });
  const buildRelaunchArguments = () => ({
    id: query.relaunch,
    values: getRelaunchChanges(initialValues, values, latestReport),
    ...getExtraArguments(),
  });
  const buildApprovalArguments = () => ({
    expectedPayloadHash: form.allowPayloadChange ? undefined : panel.report.payloadHash,
    verbose: verboseCheckbox.checked,
  });
  const buildLaunchArguments = () => ({
    form: name,
    values,
    ...getExtraArguments(),
    ...buildApprovalArguments(),
  });

  async function launchJob() {
    setChildren(errorNode);
    try {
      const job = query.relaunch
        ? await callFormToolIdempotent("relaunch_job", {
            ...buildRelaunchArguments(),
            ...buildApprovalArguments(),
          })
        : await callFormToolIdempotent("launch_job", buildLaunchArguments());
      discardEdits();
      navigateTo(`#/jobs/${job.id}`);
    } catch (error) {
      setChildren(errorNode, renderAlert("danger", error.message));
      await fieldSet.validateAll();
    }
  }

  let latestReport;
  async function onReport(report) {
    latestReport = report;
    if (report) wizard?.update(report);
    if (!report || !query.relaunch) return panel.update(report);
    const showsPassword = report.fields.some(
      (entry) => entry.type === "password" && entry.visible && entry.status !== "waiting",
    );
    setChildren(relaunchErrorNode, showsPassword && renderAlert("warning", PASSWORD_NOTICE));
    if (showsPassword) return panel.update({ ...report, complete: false });
    if (!report.complete) return panel.update(report);
    // A relaunch starts from the job's stored values, which can differ from those on this page.
    const preview = await callFormTool("relaunch_job", {
      ...buildRelaunchArguments(),
      preview: true,
    }).catch((error) => {
      if (latestReport === report)
        setChildren(relaunchErrorNode, renderAlert("danger", error.message));
    });
    if (preview && latestReport === report) {
      const warnings = [...new Set([...report.warnings, ...preview.warnings])];
      panel.update({ ...report, ...preview, warnings });
    }
  }

  const launchButtons = [
    hasPermission("launch_job") &&
      renderButton(query.relaunch ? "Relaunch" : "Launch", launchJob, ".primary"),
    hasPermission("plan_job") &&
      !query.relaunch &&
      renderButton("Run later", () => showPlanDialog(buildLaunchArguments())),
  ].filter(Boolean);
  const panel = createApprovalPanel(launchButtons);
  const definitions = getFieldDefinitions(form);
  const fieldSet = createFieldSet({ form, definitions, values, getExtraArguments, onReport });
  const wizard = form.wizard?.length ? createWizard(fieldSet) : null;
  await fieldSet.refresh();

  const storeValues = async () => {
    if (await showStoreDialog(name, values)) markSaved();
  };
  const updateStoredJob = async () => {
    const updatedJob = await showUpdateDialog(storedJob, values);
    if (!updatedJob) return;
    Object.assign(storedJob, updatedJob);
    markSaved();
  };
  const storeButtons = hasPermission("store_job") && [
    renderButton("Store", storeValues),
    storedJob && renderButton("Update the stored job", updateStoredJob),
  ];
  const payloadCard = renderCard(
    "Payload",
    panel.node,
    relaunchErrorNode,
    errorNode,
    form.allowVerboseMode &&
      launchButtons.length > 0 &&
      createElement("label.checkbox-label", verboseCheckbox, "Verbose output"),
    createElement(".actions", launchButtons, storeButtons),
  );
  const help =
    form.help &&
    createElement(
      "details",
      { open: Boolean(form.showHelp) },
      createElement("summary", "Help"),
      createElement(".markdown", sanitizeHtml(form.helpHtml ?? "")),
    );
  const subtitle = query.relaunch
    ? `Job ${query.relaunch} again, with your changes.`
    : toText(form.description);
  const fieldsCard = renderCard("", help, (wizard ?? fieldSet).node, variablesInput.node);
  const markSaved = trackValueEdits(fieldsCard, values);
  return renderPage(
    { title: form.name, subtitle, backLink: ["Forms", "#/forms"] },
    createElement(".sidebar-layout", fieldsCard, payloadCard),
  );
}

/** The server merges these over the job's values, so a reset choice needs an explicit value. */
function getRelaunchChanges(initialValues, values, report) {
  const changes = diffObjects(initialValues, values);
  for (const entry of report?.fields ?? []) {
    if (entry.options && entry.name in changes && values[entry.name] === undefined)
      changes[entry.name] = entry.value ?? "__none__";
  }
  return changes;
}

async function showPlanDialog(launchArguments) {
  const plannedRun = await showFormDialog({
    title: "Run later",
    fields: [
      defineField("name", "Name of this run", createTextInput()),
      defineField("run_at", "When", createDateTimeInput(), {
        help: launchArguments.expectedPayloadHash
          ? "It runs once, as you, if its payload is still this one."
          : "It runs once, as you. This form allows its payload to change until then.",
      }),
    ],
    submitLabel: "Plan",
    submit: (timing) =>
      callFormToolIdempotent("plan_job", { ...launchArguments, ...omitNulls(timing) }),
  });
  if (!plannedRun) return;
  discardEdits();
  navigateTo("#/planner");
}
