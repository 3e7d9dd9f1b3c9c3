// The options of an OpenAPI import: their fields, and the request that they produce.

import { createTimeoutField } from "../editors/common.js";
import {
  createAutocompleteInput,
  createCheckbox,
  createTextInput,
  createVerbatimInput,
} from "../inputs/basic.js";
import { createAuthInput } from "../inputs/declaration_inputs.js";
import { createFieldGroup, defineField } from "../inputs/group.js";
import { createRowsInput, objectToRows, rowsToObject } from "../inputs/rows.js";
import { isJsonEqual } from "../lib/json.js";
import { createOperationsInput } from "./operations_input.js";

const HALF_WIDTH = { halfWidth: true };

const UPDATE_FIELDS = [
  "Existing connectors",
  defineField(
    "remove_missing",
    "Delete those that are no longer in the document",
    createCheckbox(),
  ),
  defineField("overwrite", "Overwrite conflicting connectors", createCheckbox(), {
    help: "Those that were edited, belong to no or another import, or would lose a call variable.",
  }),
];

export function createOptionFields(outline, isUpdate) {
  const hasServer = /^https?:\/\//i.test(outline.server_url);
  const schemes = outline.security_schemes.filter((scheme) => scheme.header);
  return [
    "Operations",
    defineField("operations", "Operations to import", createOperationsInput(outline.operations)),
    "Connectors",
    defineField("base_url", "Base URL", createTextInput(outline.server_url), {
      help: hasServer ? "By default, the document's server." : "The document has no absolute URL.",
    }),
    defineField("prefix", "Prefix of each name", createTextInput("shop_"), HALF_WIDTH),
    createTimeoutField(30),
    "Values that the model never sees",
    defineField("variables", "Parameters that become call variables", createMappingInput(outline), {
      help: "Your application sends these. The model writes every other parameter.",
    }),
    defineField("allow_nested", "Allow a nested body field with such a name", createCheckbox(), {
      help: "The model could set that field, so by default its operation is skipped.",
    }),
    ...schemes.map((scheme) =>
      defineField(
        `security.${scheme.name}`,
        `Security scheme ${scheme.name}`,
        createSchemeInput(scheme),
        {
          path: ["security", scheme.name],
          help: `Name a secret variable to send each customer's credential in ${scheme.header}.`,
        },
      ),
    ),
    "One credential for every caller",
    defineField("auth", "", createAuthInput({ noneLabel: isUpdate ? "Unchanged" : "None" })),
    ...UPDATE_FIELDS,
  ];
}

/** `inheritedLabels` is the selection that an update inherits if `operations` is omitted. */
export function buildImportOptions(values, outline, inheritedLabels) {
  const { operations: labels, auth, prefix, security, ...otherOptions } = values;
  const isEverySelected = labels.length === listImportableLabels(outline).length;
  const globs = isEverySelected ? ["*"] : labels.map((label) => label.replace(/[*?[]/g, "[$&]"));
  return {
    ...otherOptions,
    prefix: prefix ?? "",
    security: security ?? {},
    auth: auth.type === "none" ? undefined : auth,
    operations: isJsonEqual(labels, inheritedLabels) ? undefined : globs,
  };
}

export function listImportableLabels(outline) {
  return outline.operations.filter(({ reason }) => !reason).map(({ operation }) => operation);
}

function createMappingInput({ operations }) {
  const listInputNames = async () =>
    [...new Set(operations.flatMap(({ inputs }) => inputs.map(({ name }) => name)))].toSorted();
  const createInput = createRowsInput({
    itemName: "variable",
    columns: [
      defineField("name", "Parameter", createAutocompleteInput(listInputNames, "accountId")),
      defineField("variable", "Variable", createTextInput("account_id")),
      defineField("secret", "Secret", createCheckbox()),
    ],
    toRows: (choices) => objectToRows(choices, ({ name, secret }) => ({ variable: name, secret })),
    fromRows: (rows) =>
      rowsToObject(rows, ({ variable, secret }) => {
        if (!variable) throw new Error("Name the variable.");
        return { name: variable, secret };
      }),
  });
  return (choices) => {
    const input = createInput(choices);
    // In the API, `name` is the variable's name. In a row, it is the parameter's.
    return { ...input, findEntry: (path) => input.findEntry(path.replace(/\.name$/, ".variable")) };
  };
}

const createSchemeInput = (scheme) => (choice) => {
  const group = createFieldGroup([
    defineField("name", "Secret variable", createTextInput("customer_token"), HALF_WIDTH),
    defineField("prefix", "Text before the secret", createVerbatimInput(), HALF_WIDTH),
  ])({ name: choice?.name, prefix: choice?.prefix ?? scheme.prefix });
  const read = () => {
    const { name, prefix } = group.read();
    return name && { name, prefix: prefix === scheme.prefix ? null : prefix };
  };
  return { ...group, read };
};
