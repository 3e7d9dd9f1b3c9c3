// Displays a payload for review, with no character hidden or reordered and no number rounded.

import { appendQuery, sendRequest } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { formatJson } from "../lib/json.js";
import { renderAlert } from "../ui/components.js";

// Control, format, unassigned and blank characters, other than a space and a line feed.
const INVISIBLE_CHARACTERS = /([[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n]]+)/v;
const NON_ASCII_CHARACTER = /\P{ASCII}/u;
const JSON_STRING = /("[^"\\]*(?:\\.[^"\\]*)*")/;
// Limits the DOM size. Beyond it, escapes are still displayed, but not highlighted.
const MAX_ELEMENTS = 5000;

/** Like `getJson`, but a number that JavaScript would print differently keeps its source text. */
export async function getExactJson(url, query = {}) {
  const response = await sendRequest("GET", appendQuery(url, query));
  return JSON.parse(await response.text(), (_, value, context) =>
    typeof value === "number" && context.source && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** Renders `text` with each invisible character as a highlighted `\uXXXX` escape. */
export function renderExactText(text) {
  return createElement("span.exact-text", escapeInvisible(text ?? "", { count: 0 }));
}

/** Renders `value` as JSON text, which parses to the same value. */
export function renderExactJson(value) {
  const elements = { count: 0 };
  const parts = [""];
  for (const token of formatJson(value).split(JSON_STRING)) {
    const isAscii = !NON_ASCII_CHARACTER.test(token) && !token.includes("\x7f");
    const content = isAscii ? [token] : escapeInvisible(token, elements);
    if (isAscii || elements.count++ >= MAX_ELEMENTS) {
      parts[parts.length - 1] += content.map((part) => part.textContent ?? part).join("");
    } else {
      // Isolation keeps right-to-left text from swapping a key with its value.
      parts.push(createElement("span", { dir: "ltr" }, content), "");
    }
  }
  const node = createElement("pre.code.exact-text", { tabindex: 0 }, parts);
  return [
    node.querySelector("mark") &&
      renderAlert(
        "warning",
        "This contains invisible characters. They are highlighted as \\uXXXX.",
      ),
    node,
  ];
}

/** `elements.count` is the number of elements created so far, and is updated in place. */
function escapeInvisible(text, elements) {
  const segments = text
    .split(INVISIBLE_CHARACTERS)
    .map((segment, index) => (index % 2 ? segment.replaceAll(/./gs, formatEscape) : segment));
  if (elements.count + segments.length > MAX_ELEMENTS) return [segments.join("")];
  elements.count += segments.length - 1;
  return segments.map((segment, index) => (index % 2 ? createElement("mark", segment) : segment));
}

function formatEscape(codeUnit) {
  return `\\u${codeUnit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
