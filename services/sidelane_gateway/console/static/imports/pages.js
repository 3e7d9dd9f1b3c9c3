// Importing an OpenAPI document, and the list of imports.

import { createCodeInput } from "../inputs/basic.js";
import { defineField, renderForm } from "../inputs/group.js";
import { ApiError, appendQuery, getJson, postJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { discardEdits, trackEdits } from "../lib/unsaved_edits.js";
import {
  renderButton,
  renderCard,
  renderChips,
  renderEmptyState,
  renderLink,
  renderPage,
} from "../ui/components.js";
import { renderList } from "../ui/list.js";
import { buildImportOptions, createOptionFields, listImportableLabels } from "./options.js";
import { hasChanges, renderReport } from "./report.js";

const IMPORT_URL = "/api_connectors/import";

export function renderImportLink(classNames = ".button") {
  return renderLink("#/imports/new", "Import a document", classNames);
}

export function renderUpdateLink(name, classNames = ".button") {
  return renderLink(appendQuery("#/imports/update", { name }), "Update the import", classNames);
}

export async function renderImportListPage() {
  const importList = await renderList({
    fetchPage: () => getJson("/api_imports"),
    getSearchText: (row) => `${row.name} ${row.title}`,
    emptyState: renderEmptyState(
      "inbox",
      "No import yet",
      "Turn the operations of an OpenAPI or Swagger document into connectors.",
    ),
    columns: {
      Name: (row) => [createElement("span.name", row.name), createElement("p.muted", row.title)],
      Connectors: (row) => Object.keys(row.connectors).length,
      "Call variables": ({ options }) => {
        const choices = [options.variables, options.security].flatMap((map) =>
          Object.values(map ?? {}),
        );
        return renderChips([...new Set(choices.map(({ name }) => name))], "None");
      },
      "": (row) => renderUpdateLink(row.name, ".button.small"),
    },
  });
  const subtitle = "Connectors that are generated from an API's description.";
  return renderPage(
    { title: "OpenAPI imports", subtitle, actions: renderImportLink(".button.primary") },
    importList,
  );
}

/** `query.name` is the import to update. */
export async function renderImportPage({ query }) {
  const storedImport =
    query.name && (await getJson("/api_imports")).data.find(({ name }) => name === query.name);
  if (query.name && !storedImport) throw new Error("There is no such import.");
  const body = createElement(".stack");
  const showOptions = async (text) => {
    const outline = await postJson(`${IMPORT_URL}/outline`, { document: text });
    const source = { document: text, name: storedImport?.name };
    const inheritedLabels = storedImport && (await fetchSelection(source, outline, storedImport));
    const options = { source, outline, inheritedLabels, storedOptions: storedImport?.options };
    showStep(body, renderOptionsStep(body, options));
  };
  setChildren(body, renderDocumentForm(showOptions));
  const title = storedImport ? `Update ${storedImport.name}` : "Import a document";
  return renderPage({ title, backLink: ["OpenAPI imports", "#/imports"] }, body);
}

function showStep(container, content) {
  const heading = setChildren(container, content).querySelector("h2");
  heading.tabIndex = -1;
  heading.focus();
}

function renderDocumentForm(onDocument) {
  const createFileInput = () => {
    const node = createElement("input", { type: "file", accept: ".json,.yaml,.yml" });
    // The name is read too, because a `File` serialises as an empty object.
    return { node, read: () => (node.files[0] ? { name: node.value, blob: node.files[0] } : null) };
  };
  const fields = [
    "Document",
    defineField("file", "Upload a file", createFileInput, {
      help: "Swagger 2.0 or OpenAPI 3.0 to 3.2, as JSON or YAML.",
    }),
    defineField("document", "Or paste it", createCodeInput("openapi: 3.1.0", 10), {
      isVisible: (getFieldValue) => !getFieldValue("file"),
    }),
  ];
  const submit = async ({ file, document: text }) => {
    if (file || text) return onDocument(text ?? (await file.blob.text()));
    const message = "Choose a file, or paste a document.";
    throw new ApiError(422, { errors: [{ field: "document", message }] });
  };
  return renderForm({ fields, submitLabel: "Continue", guardEdits: true, submit });
}

/** Returns the labels of the operations that an update selects by default. */
async function fetchSelection(source, outline, storedImport) {
  const labels = await postJson(IMPORT_URL, { ...source, preview: true }).then(
    ({ imported, skipped }) => [...imported, ...skipped].map(({ operation }) => operation),
    // The stored options may be insufficient for this document. The form then reports why.
    () => Object.values(storedImport.connectors),
  );
  const selection = new Set(labels);
  return listImportableLabels(outline).filter((label) => selection.has(label));
}

function renderOptionsStep(container, { source, outline, inheritedLabels, storedOptions }) {
  const previewNode = createElement("div");
  let editCount = 0;

  async function runImport(request) {
    const report = await postJson(IMPORT_URL, request);
    discardEdits();
    const connectorsLink = renderLink("#/api_connectors", "Open the connectors", ".button");
    const actions = createElement(".actions.align-end", connectorsLink);
    showStep(container, renderCard("Imported", await renderReport(report), actions));
  }

  async function showPreview(values) {
    const previewedEditCount = editCount;
    const request = { ...source, ...buildImportOptions(values, outline, inheritedLabels) };
    const report = await postJson(IMPORT_URL, { ...request, preview: true });
    if (editCount !== previewedEditCount) return;
    const action = hasChanges(report)
      ? renderButton("Import", () => runImport(request), ".primary")
      : createElement("p.muted", "There is nothing to import.");
    const actions = createElement(".actions.align-end", action);
    showStep(previewNode, renderCard("Preview", await renderReport(report), actions));
  }

  const form = renderForm({
    fields: createOptionFields(outline, Boolean(source.name)),
    values: { ...storedOptions, operations: inheritedLabels ?? listImportableLabels(outline) },
    submitLabel: "Preview",
    submit: showPreview,
  });
  // An edit removes the preview, so that only what was previewed can be imported.
  form.addEventListener("input", () => {
    editCount++;
    setChildren(previewNode);
  });
  return [trackEdits(form, () => true), previewNode];
}
