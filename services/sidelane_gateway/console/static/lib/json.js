// JSON helpers. Integers above `Number.MAX_SAFE_INTEGER` are preserved as raw JSON.

export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context?.source ? JSON.rawJSON(context.source) : value;
  });
}

export function formatJson(value) {
  return JSON.stringify(value, null, 2) ?? "";
}

export function isJsonEqual(left, right) {
  return JSON.stringify(left) === JSON.stringify(right);
}

export function cloneJson(value) {
  return parseJson(JSON.stringify(value));
}

export function isPlainObject(value) {
  return value?.constructor === Object;
}

export function toText(value) {
  return typeof value === "string" ? value : value === null ? "" : (JSON.stringify(value) ?? "");
}

export function toArray(value) {
  return [value ?? []].flat();
}

export function omitNulls(record) {
  return Object.fromEntries(Object.entries(record).filter(([, value]) => value !== null));
}

/** Returns the entries of `after` that differ from `before`. A removed key has the value null. */
export function diffObjects(before, after) {
  const names = Object.keys({ ...before, ...after });
  const changedNames = names.filter((name) => !isJsonEqual(before[name], after[name]));
  return Object.fromEntries(changedNames.map((name) => [name, after[name] ?? null]));
}
