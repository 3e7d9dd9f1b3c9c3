// Requests that start a job. A retry after a lost response reuses its Idempotency-Key.

import { readJsonBody, sendRequest } from "../lib/api.js";

const pendingKeys = new Map();
addEventListener("hashchange", () => pendingKeys.clear());

// crypto.randomUUID needs a secure origin.
const generateKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function postIdempotent(url, body) {
  if (!pendingKeys.has(url)) pendingKeys.set(url, generateKey());
  try {
    const headers = { "idempotency-key": pendingKeys.get(url) };
    const response = await readJsonBody(await sendRequest("POST", url, body, headers));
    pendingKeys.delete(url);
    return response;
  } catch (error) {
    // 409 reports an earlier request with this key, so the next attempt needs a new key.
    if (error.status === 409) pendingKeys.delete(url);
    throw error;
  }
}

export const callFormToolIdempotent = (name, body) => postIdempotent(`/api/v2/tools/${name}`, body);
