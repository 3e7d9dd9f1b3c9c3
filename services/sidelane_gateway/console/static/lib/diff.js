// Compares JSON values and lines of text.

import { isJsonEqual, isPlainObject } from "./json.js";

// Above this table size, the differing range is reported as replaced entirely.
const MAX_LCS_CELLS = 4_000_000;

/** Returns `{path, before, after}` for each differing value. An absent value is undefined. */
export function listChanges(before, after, path = []) {
  if (!isPlainObject(before) || !isPlainObject(after))
    return isJsonEqual(before, after) ? [] : [{ path, before, after }];
  const getOwn = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
  return Object.keys({ ...before, ...after }).flatMap((key) =>
    listChanges(getOwn(before, key), getOwn(after, key), [...path, key]),
  );
}

/** Returns `[sign, line]` pairs, where `sign` is "-", "+" or " ". */
export function diffLines(before, after) {
  const maxCommonCount = Math.min(before.length, after.length);
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < maxCommonCount && before[prefixLength] === after[prefixLength])
    prefixLength++;
  while (
    prefixLength + suffixLength < maxCommonCount &&
    before.at(-1 - suffixLength) === after.at(-1 - suffixLength)
  )
    suffixLength++;
  const getMiddle = (lines) => lines.slice(prefixLength, lines.length - suffixLength);
  return [
    ...addSign(" ", before.slice(0, prefixLength)),
    ...alignLines(getMiddle(before), getMiddle(after)),
    ...addSign(" ", before.slice(before.length - suffixLength)),
  ];
}

/** Aligns the lines on their longest common subsequence. */
function alignLines(before, after) {
  if (before.length * after.length > MAX_LCS_CELLS)
    return [...addSign("-", before), ...addSign("+", after)];
  const lengths = Array.from(
    { length: before.length + 1 },
    () => new Uint16Array(after.length + 1),
  );
  for (let row = before.length - 1; row >= 0; row--) {
    for (let column = after.length - 1; column >= 0; column--) {
      lengths[row][column] =
        before[row] === after[column]
          ? lengths[row + 1][column + 1] + 1
          : Math.max(lengths[row + 1][column], lengths[row][column + 1]);
    }
  }
  const lines = [];
  let [row, column] = [0, 0];
  while (row < before.length && column < after.length) {
    if (before[row] === after[column]) {
      lines.push([" ", before[row++]]);
      column++;
    } else if (lengths[row + 1][column] >= lengths[row][column + 1]) {
      lines.push(["-", before[row++]]);
    } else {
      lines.push(["+", after[column++]]);
    }
  }
  return [...lines, ...addSign("-", before.slice(row)), ...addSign("+", after.slice(column))];
}

function addSign(sign, lines) {
  return lines.map((line) => [sign, line]);
}
