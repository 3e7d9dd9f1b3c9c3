// Runs one expression. A call to a helper that needs I/O aborts the run and is reported;
// the expression is then run again, with the helper results so far.

const evaluate = eval;
const { parse, stringify } = JSON;
const pureHelpers = {
  fnCidr, fnTime, fnCopy: (value) => value, fnGetNumberedName: getNumberedNameStrict,
};
let helperResults, abortReason;

// The current time is fixed for each request, so that a payload can be reproduced.
let clockMs;
Date.now = () => clockMs;
globalThis.Date = new Proxy(Date, {
  apply: (target) => new target(clockMs).toString(),
  construct: (target, args, newTarget) =>
    Reflect.construct(target, args.length ? args : [clockMs], newTarget),
});

function abortRun(reason) {
  abortReason ??= reason;
  throw new Error("stopped");
}

const callHelper = (helper, args) =>
  helperResults.length ? helperResults.shift()[0] : abortRun({ helper, args });

const serializeRegExp = (_, value) => (value instanceof RegExp ? value.source : value);

function createHelperProxy(prefix, builtins) {
  const get = (_, name) => builtins[name] ?? ((...args) => callHelper(`${prefix}.${name}`, args));
  return new Proxy({}, { get });
}

const local = { fnArray, fnGetNumberedName, fnToTable };
const server = {
  ...local,
  fn: createHelperProxy("fn", pureHelpers),
  fnc: createHelperProxy("fnc", {}),
};

// Each value is boxed in an array, which is empty for `undefined`.
function runExpression(source, text) {
  const request = parse(text);
  helperResults = request.helperResults;
  clockMs = request.clockMs;
  abortReason = undefined;
  Object.assign(globalThis, request.local ? local : server);
  globalThis.__v = request.values.map((boxed) => boxed[0]);
  for (const unset of request.unset) {
    Object.defineProperty(__v, unset, { get: () => abortRun({ unset }) });
  }
  try {
    const value = evaluate(source);
    if (value instanceof Promise) {
      throw new TypeError("helpers are synchronous; do not return a promise");
    }
    return abortReason ? stringify(abortReason, serializeRegExp) : stringify({ value });
  } catch (error) {
    if (abortReason) return stringify(abortReason, serializeRegExp);
    throw error;
  } finally {
    for (const name of Object.keys(globalThis)) delete globalThis[name];
  }
}

function testRegex(request) {
  const [pattern, text] = parse(request);
  let regex;
  try {
    regex = new RegExp(pattern);
  } catch {
    return null;
  }
  return regex.test(text);
}

for (const name of ["eval", "Atomics", "SharedArrayBuffer"]) delete globalThis[name];
for (const name of Object.keys(globalThis)) {
  Object.defineProperty(globalThis, name, { enumerable: false });
}
// Replace the function constructors, so that an expression cannot compile a value as code.
function rejectDynamicCode() {
  throw new EvalError("an expression cannot make code from text");
}
rejectDynamicCode.prototype = Function.prototype;
for (const sample of [function () {}, function* () {}, async () => {}, async function* () {}]) {
  Object.defineProperty(Object.getPrototypeOf(sample), "constructor", { value: rejectDynamicCode });
}
Object.defineProperties(globalThis, {
  Function: { value: rejectDynamicCode },
  __run: { value: runExpression },
  __test: { value: testRegex },
  __literal: { value: escapeRegex },
});
