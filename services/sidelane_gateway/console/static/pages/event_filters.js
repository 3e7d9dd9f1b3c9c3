// The filters that the audit log, traces and usage have in common.

import { createDateTimeInput, createTextInput } from "../inputs/basic.js";
import { createNameInput } from "../inputs/declaration_inputs.js";
import { defineField } from "../inputs/group.js";
import { renderAlert } from "../ui/components.js";
import { createFilterSelect } from "../ui/filters.js";

export const SHORT_TRACE_ID_LENGTH = 8;

function validateTraceId(id) {
  if (id && id.length < SHORT_TRACE_ID_LENGTH)
    throw new Error(`Give at least its first ${SHORT_TRACE_ID_LENGTH} characters.`);
}

function validateIssuer(issuer, values) {
  if (issuer && !values.end_user) throw new Error("Give an end user too.");
}

function validateUntil(until, { since }) {
  if (since && until && until <= since) throw new Error("This must be later than From.");
}

export const END_USER_FILTERS = [
  defineField("end_user", "End user", createTextInput("Id or digest")),
  defineField("issuer", "Their issuer", createNameInput("/issuers", "For a token"), {
    validate: validateIssuer,
  }),
];

export const EVENT_FILTERS = [
  defineField("trace_id", "Trace id", createTextInput(), { validate: validateTraceId }),
  defineField("tool", "Tool", createTextInput("orders, api__*")),
  defineField("outcome", "Outcome", createFilterSelect(["ok", "error", "refused", "cancelled"])),
  defineField("key", "Key or user id", createTextInput()),
  ...END_USER_FILTERS,
  defineField("since", "From", createDateTimeInput()),
  defineField("until", "Until", createDateTimeInput(), { validate: validateUntil }),
];

/** Replaces a list whose filter the API rejected, so that the filter form remains editable. */
export function renderFilterError(error) {
  if (error.status !== 422) throw error;
  const isIssuerError = error.fieldErrors[0].field === "issuer";
  return renderAlert("danger", isIssuerError ? "There is no such issuer." : error.message);
}
