// Displays the differences between two JSON values.

import { createElement } from "../lib/dom.js";
import { formatJson } from "../lib/json.js";
import { diffLines, listChanges } from "../lib/diff.js";

const CONTEXT_LINE_COUNT = 2;
const TAGS_BY_SIGN = { "-": "del", "+": "ins", " ": "span" };
// Characters that a model reads and a reviewer would not see.
const INVISIBLE_CHARACTERS = /[\p{Default_Ignorable_Code_Point}\p{Cf}]|(?![\t\n])\p{Cc}/gu;

export function renderDiff(before, after) {
  return renderChanges(listChanges(before, after));
}

/** Each of `changes` is `{path, before, after}`. */
export function renderChanges(changes) {
  if (!changes.length) return createElement("p.muted", "There is no difference.");
  return createElement(".stack.compact", changes.map(renderChange));
}

function renderChange({ path, before, after }) {
  if (path.at(-1) === "secret_id" && before !== undefined && after !== undefined) {
    const secretPath = createElement("code", path.slice(0, -1).join("."));
    return createElement("p", secretPath, " is a different secret.");
  }
  // Quotes distinguish "1" from 1.
  const isText = [before, after].every((value) => value === undefined || typeof value === "string");
  const splitLines = (value) =>
    value === undefined ? [] : (isText ? value || '""' : formatJson(value)).split("\n");
  return createElement(
    "div",
    path.length > 0 && createElement("code.name", path.join(".")),
    createElement(
      "pre.code.diff",
      { tabindex: 0 },
      renderLines(diffLines(splitLines(before), splitLines(after))),
    ),
  );
}

function renderLines(lines) {
  const isShown = lines.map((_, index) =>
    lines
      .slice(Math.max(index - CONTEXT_LINE_COUNT, 0), index + CONTEXT_LINE_COUNT + 1)
      .some(([sign]) => sign !== " "),
  );
  return lines.map(([sign, text], index) => {
    if (isShown[index])
      return createElement(TAGS_BY_SIGN[sign], `${sign} ${escapeInvisible(text)}`);
    return isShown[index - 1] !== false && createElement("span.muted", "  …");
  });
}

function escapeInvisible(text) {
  return text.replace(INVISIBLE_CHARACTERS, (match) => `\\u{${match.codePointAt(0).toString(16)}}`);
}
