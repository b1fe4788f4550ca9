// HTTP requests. URLs are relative, so they work through a tunnel on any local port.

import { resumeSession } from "./session.js";
import { state } from "./state.js";

export const UNREACHABLE_MESSAGE = "The server is unreachable. Start topotex ui again to continue.";

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if there was no response.
  }

  /** Whether there was no response, or one from a server of another session or project. */
  get isDisconnected() {
    return [0, 401, 421].includes(this.status);
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return this.isDisconnected || this.status >= 500;
  }
}

/** Return the URL of an API path. Null and undefined values in `query` are omitted. */
export function buildUrl(path, query = {}) {
  return `api/${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value != null))}`;
}

export async function sendRequest(path, query, { json, ...options } = {}) {
  // The server rejects this header if it was restarted on another directory.
  options.headers = state.project ? { "X-Project-Id": state.project.id } : {};
  if (json !== undefined) {
    options.body = JSON.stringify(json);
    options.headers["Content-Type"] = "application/json";
  }
  let response;
  try {
    response = await fetch(buildUrl(path, query), options);
    if (response.status === 401 && (await resumeSession(response.headers.get("X-Challenge"))))
      response = await fetch(buildUrl(path, query), options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    response = null;
  }
  // Another program on the same port must neither acknowledge nor reject a change.
  if (!response?.headers.has("X-Project-Id")) throw new ServerError(UNREACHABLE_MESSAGE, 0);
  if (!response.ok) throw new ServerError(await response.text(), response.status);
  return response;
}

export const fetchJson = async (path, query, options) =>
  (await sendRequest(path, query, options)).json();

export const sendJson = (method, path, query, json) => fetchJson(path, query, { method, json });

export const fetchBitmap = async (path, query) =>
  createImageBitmap(await (await sendRequest(path, query)).blob());

/**
 * Return a function that schedules `task`. Runs never overlap, and all calls made during a run
 * cause one further run. `task` receives a predicate that is true once such a call has been made.
 */
export function coalesceCalls(task) {
  let activeRun = null;
  let isScheduled = false;
  async function runTask() {
    try {
      while (isScheduled) {
        isScheduled = false;
        await task(() => isScheduled);
      }
    } finally {
      activeRun = null;
    }
  }
  return () => {
    isScheduled = true;
    return (activeRun ??= Promise.resolve().then(runTask));
  };
}
