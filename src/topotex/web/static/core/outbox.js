// A durable queue of idempotent operations: strokes, names, points and class assignments.
//
// An operation stays in localStorage until the server acknowledges or rejects it, so it survives
// a server restart, a reload and a closed tab. Views overlay `state.outbox` on the saved data.

import { coalesceCalls, UNREACHABLE_MESSAGE } from "./api.js";
import { getElement, setMessage } from "./dom.js";
import { formatCount, formatSentence } from "./format.js";
import { showError } from "./notices.js";
import { notifyOtherTabs } from "./project.js";
import { setState, state, watchState } from "./state.js";

const RETRY_DELAY_MS = 1000;
const STORAGE_PREFIX = `topotex:${state.project.id}:outbox:`;
const handlers = new Map();
let lastTime = 0;
let retryTimer;

/** Return a strictly increasing timestamp in milliseconds. */
export const createTimestamp = () => (lastTime = Math.max(Date.now(), lastTime + 1));

/** Register the async function that sends the payload of each operation of `type`. */
export function registerOperation(type, handler) {
  handlers.set(type, handler);
}

export const getPendingPayloads = (type) =>
  state.outbox.filter((operation) => operation.type === type).map(({ payload }) => payload);

const flushOutbox = coalesceCalls(async () => {
  clearTimeout(retryTimer);
  while (state.outbox.length) {
    const [{ id, type, payload }] = state.outbox;
    try {
      await handlers.get(type)(payload);
    } catch (error) {
      if (error.isTransient) {
        setState({ saveError: error.message });
        retryTimer = setTimeout(flushOutbox, RETRY_DELAY_MS);
        return;
      }
      showError(new Error(`Not saved: ${error.message}`));
    }
    localStorage.removeItem(STORAGE_PREFIX + id);
    setState({ outbox: state.outbox.slice(1), saveError: null });
    notifyOtherTabs();
  }
});

export function enqueueOperation(type, payload) {
  const operation = { id: `${createTimestamp()}-${crypto.randomUUID()}`, type, payload };
  flushOutbox();
  setState({ outbox: [...state.outbox, operation] });
  localStorage.setItem(STORAGE_PREFIX + operation.id, JSON.stringify(operation));
}

/** Send the operations that an earlier tab left unsent. Call it after all are registered. */
export function resumeOutbox() {
  const storageKeys = Object.keys(localStorage).filter((key) => key.startsWith(STORAGE_PREFIX));
  setState({ outbox: storageKeys.sort().map((key) => JSON.parse(localStorage.getItem(key))) });
  flushOutbox();
}

function getSaveStatus() {
  const { outbox, saveError, isOnline } = state;
  if (saveError) return [`${formatCount(outbox.length, "change")} not saved, retrying`, "error"];
  if (!isOnline) return ["Not connected", "error"];
  return [outbox.length ? "Saving…" : "Saved"];
}

watchState(["outbox", "saveError", "isOnline"], () => {
  setMessage(getElement("save-status"), ...getSaveStatus());
  const reason = state.saveError ?? (state.isOnline ? "" : UNREACHABLE_MESSAGE);
  getElement("connection-banner").textContent =
    reason &&
    `${formatSentence(reason)} Unsaved changes stay in this browser until they can be sent.`;
});
window.addEventListener("beforeunload", (event) => state.outbox.length && event.preventDefault());
