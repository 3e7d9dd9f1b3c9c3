// Fields for a tool's request encoding, result and annotations.

import {
  createAutocompleteInput,
  createCheckbox,
  createCodeInput,
  createCommaListInput,
  createJsonInput,
  createNumberInput,
  createSelect,
  createTextInput,
} from "../inputs/basic.js";
import { createKeyValueInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { createRowsInput, objectToRows, rowsToObject } from "../inputs/rows.js";
import { omitNulls } from "../lib/json.js";

const CONTENT_TYPE = "Content-Type";
const CONTENT_TYPES = [
  "application/json",
  "application/x-www-form-urlencoded",
  "multipart/form-data",
  "application/xml",
  "text/plain",
];
const STYLES = [null, "comma", "space", "tab", "pipe", "json", "brackets", "exploded", "file"];

/** An empty input is an empty list, since null would restore `defaultItems`. */
export const createListInputWithDefault = (defaultItems) => (value) => {
  const { node, read } = createCommaListInput()(value ?? defaultItems);
  return { node, read: () => read() ?? [] };
};

/** Edits the headers except `Content-Type`, which has its own field. */
function createHeadersInput(headers) {
  const { [CONTENT_TYPE]: _, ...otherHeaders } = headers ?? {};
  return createKeyValueInput("header")(otherHeaders);
}

export const HEADER_AND_BODY_FIELDS = [
  defineField("request.headers", "Headers", createHeadersInput),
  defineField(
    `request.headers.${CONTENT_TYPE}`,
    "Content type of the body",
    createAutocompleteInput(async () => CONTENT_TYPES, CONTENT_TYPES[0]),
    {
      help: "To upload a file, choose multipart/form-data, and give its argument the style file.",
      validate: (contentType, { request }) => {
        if (contentType && Object.hasOwn(request.headers, CONTENT_TYPE))
          throw new Error(`Headers sets ${CONTENT_TYPE} too. Remove one of them.`);
      },
    },
  ),
  defineField("request.body", "Body", createJsonInput('{"account": "{@account_id}"}', 2), {
    help: "A JSON template. Without one, the arguments that no placeholder uses are the body.",
  }),
];

export const ARGUMENT_OPTIONS_FIELD = defineField(
  "argument_options",
  "Argument options",
  createRowsInput({
    itemName: "argument option",
    columns: [
      defineField("name", "Argument", createTextInput()),
      defineField("style", "Style", createSelect(STYLES)),
      defineField("default", "Default, as JSON", createJsonInput("", 1)),
      defineField("content_type", "Type of its part", createTextInput("image/png")),
    ],
    toRows: (object) => objectToRows(object, (options) => options),
    fromRows: (rows) => rowsToObject(rows, ({ name: _, ...options }) => omitNulls(options)),
    keepsUnshownKeys: true,
  }),
  { help: "How a list, an object or a file is sent, and what is sent for an absent argument." },
);

export const RESULT_FIELDS = [
  "Result",
  defineField("result_filter", "Result filter", createCodeInput("[.items[] | {id, status}]", 2), {
    help: "A jq filter over a successful JSON result. The model reads only its output.",
  }),
  defineField("max_result_chars", "Maximum characters", createNumberInput("No limit"), {
    help: "A longer result is cut at whole items. At least 500.",
    halfWidth: true,
  }),
];

export const RESPONSE_HEADERS_FIELD = defineField(
  "response_headers",
  "Response headers in the result",
  createListInputWithDefault(["Link", "Location", "Retry-After", "X-Total-Count"]),
  { halfWidth: true },
);

function createAnnotationInput(value) {
  const labels = { null: "From the method", true: "Yes", false: "No" };
  const { node, read } = createSelect(labels)(String(value ?? null));
  return { node, read: () => JSON.parse(read()) };
}

export const ANNOTATION_FIELDS = [
  "Annotations, for MCP clients and policies",
  ...Object.entries({
    read_only: "Read-only",
    destructive: "Destructive",
    idempotent: "Idempotent",
  }).map(([name, label]) => defineField(name, label, createAnnotationInput, { halfWidth: true })),
];

export const READ_ONLY_FIELD = defineField(
  "read_only",
  "It has no side effects",
  createCheckbox(),
  {
    help: "Policies read this as tool.read_only.",
  },
);
