// An MCP client for a toolset. In this revision a server's elicitation arrives on the request's
// stream, which works with upstream servers of every revision.

import { encodePath, sendRequest } from "../../lib/api.js";
import { parseJson } from "../../lib/json.js";

const REVISION = "2025-11-25";
const VARIABLES_META_KEY = "artific/tool_variables";
const SERVER_ERRORS_META_KEY = "artific/server_errors";
const METHOD_NOT_FOUND = -32601;
// An upstream server may return cursors without end.
const MAX_LIST_PAGES = 50;

export async function connectToToolset(name) {
  const url = encodePath`/toolsets/${name}/mcp`;
  const headers = {
    accept: "application/json, text/event-stream",
    "mcp-protocol-version": REVISION,
  };
  const postMessage = (message) =>
    sendRequest("POST", url, { jsonrpc: "2.0", ...message }, headers);
  let lastRequestId = 0;

  /**
   * Resolves with `{result, traceId}`.
   * @param {string} method
   * @param {object} params
   * @param {object} options
   * @param {object} options.variables
   * @param {AbortSignal} [options.signal] Cancels the request.
   * @param {(progress: any) => void} [options.onProgress]
   * @param {(params: any) => Promise<object>} [options.onElicitation] Resolves with the answer.
   */
  async function callMethod(method, params, { variables, signal, onProgress, onElicitation }) {
    const id = ++lastRequestId;
    const meta = { [VARIABLES_META_KEY]: variables, progressToken: onProgress && id };
    const cancelRequest = () =>
      postMessage({ method: "notifications/cancelled", params: { requestId: id } }).catch(() => {});
    signal?.addEventListener("abort", cancelRequest);
    try {
      const response = await postMessage({ id, method, params: { ...params, _meta: meta } });
      for await (const message of readMessages(response)) {
        if (message.method === "notifications/progress") onProgress?.(message.params);
        else if (message.method === "elicitation/create")
          await postMessage({ id: message.id, result: await onElicitation?.(message.params) });
        else if (message.error) throw Object.assign(new Error(), message.error);
        else if (message.result)
          return { result: message.result, traceId: response.headers.get("x-trace-id") };
      }
      throw new Error("The connection closed before the result. The call may have run.");
    } finally {
      signal?.removeEventListener("abort", cancelRequest);
    }
  }

  /** Resolves with the `items` under `resultKey` of all pages, and `warnings` about the rest. */
  async function listItems(method, resultKey, variables) {
    const items = [];
    const warnings = [];
    let cursor;
    try {
      for (let pageCount = 0; pageCount < MAX_LIST_PAGES; pageCount++) {
        const { result } = await callMethod(method, { cursor }, { variables });
        items.push(...result[resultKey]);
        const serverErrors = Object.entries(result["_meta"]?.[SERVER_ERRORS_META_KEY] ?? {});
        warnings.push(...serverErrors.map(([server, cause]) => `${server}: ${cause}`));
        cursor = result.nextCursor;
        if (!cursor) return { items, warnings };
      }
      warnings.push(`Only the first ${MAX_LIST_PAGES} pages of ${method} are shown.`);
    } catch (error) {
      if (error.code !== METHOD_NOT_FOUND) warnings.push(error.message);
    }
    return { items, warnings };
  }

  const params = {
    protocolVersion: REVISION,
    capabilities: { elicitation: { form: {} } },
    clientInfo: { name: "sidelane-console", version: "1" },
  };
  const response = await postMessage({ id: 0, method: "initialize", params });
  headers["mcp-session-id"] = response.headers.get("mcp-session-id");
  await postMessage({ method: "notifications/initialized" });
  return { callMethod, listItems };
}

/** Yields the JSON-RPC messages of `response`, which is JSON or an event stream. */
async function* readMessages(response) {
  if (!response.headers.get("content-type").startsWith("text/event-stream")) {
    yield parseJson(await response.text());
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  let dataLines = [];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) dataLines.push(line.slice("data:".length));
      else if (!line && dataLines.length) {
        yield parseJson(dataLines.join("\n"));
        dataLines = [];
      }
    }
  }
}
