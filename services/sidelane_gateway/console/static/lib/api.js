// Client for the gateway's API. The gateway accepts the session cookie only together with the
// `x-sidelane-console` header, which prevents CSRF.

import { parseJson } from "./json.js";

export class ApiError extends Error {
  constructor(status, body, traceId) {
    // `body` is problem details (RFC 9457), an OpenAI error, or an /api/v2 error.
    const message = body?.detail ?? body?.error?.message ?? body?.error;
    super(message ?? `The gateway responded with status ${status}.`);
    this.status = status;
    this.body = body;
    this.traceId = traceId;
    this.fieldErrors = body?.errors ??
      body?.details?.errors ?? [{ field: body?.error?.param ?? "", message: this.message }];
  }
}

/** Template tag that URL-encodes each interpolated value as one path segment. */
export function encodePath(strings, ...values) {
  return String.raw(strings, ...values.map(encodeURIComponent));
}

export function appendQuery(url, query) {
  const parameters = Object.entries(query).filter(([, value]) => value);
  return parameters.length ? `${url}?${new URLSearchParams(parameters)}` : url;
}

export async function sendRequest(method, url, body, headers = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const contentTypeHeader = isJson && { "content-type": "application/json" };
  const response = await fetch(url, {
    method,
    headers: { "x-sidelane-console": "1", ...contentTypeHeader, ...headers },
    body: isJson ? JSON.stringify(body) : body,
    cache: "no-store",
  }).catch(() => {
    throw new ApiError(0, { detail: "The gateway cannot be reached." });
  });
  if (response.ok) return response;
  if (response.status === 401 && !url.startsWith("/auth/")) {
    dispatchEvent(new Event("sessionend"));
    throw new ApiError(401, { detail: "Your session had ended. Try again." });
  }
  const errorBody = await response.json().catch(() => null);
  const missingScope = /^This key lacks the scope (\w+)\.$/.exec(errorBody?.detail)?.[1];
  if (missingScope) {
    const detail = `You need the ${missingScope} permission for this. Ask a manager for it.`;
    throw new ApiError(response.status, { detail });
  }
  throw new ApiError(response.status, errorBody, response.headers.get("x-trace-id"));
}

export async function readJsonBody(response) {
  return parseJson((await response.text()) || "null");
}

export const getJson = (url, query = {}) =>
  sendRequest("GET", appendQuery(url, query)).then(readJsonBody);
export const putJson = (url, body) => sendRequest("PUT", url, body).then(readJsonBody);
export const deleteResource = (url) => sendRequest("DELETE", url);
export const callFormTool = (name, body) => postJson(`/api/v2/tools/${name}`, body);

/** With `version`, these fail with status 412 if it is not the resource's current version. */
export const postJson = (url, body, version) => sendConditional("POST", url, body, version);
export const patchJson = (url, body, version) => sendConditional("PATCH", url, body, version);

function sendConditional(method, url, body, version) {
  const headers = version === undefined ? {} : { "if-match": `"${version}"` };
  return sendRequest(method, url, body, headers).then(readJsonBody, (error) => {
    if (error.status !== 412 || version === undefined) throw error;
    const detail = "Someone else saved this after you opened it. Reload to see their version.";
    throw new ApiError(412, { detail }, error.traceId);
  });
}
