// Error notices and the busy indicator.

import { createElement, createIconButton, getElement } from "./dom.js";
import { formatSentence } from "./format.js";

const NOTICE_TIMEOUT_MS = 15_000;
const BUSY_DELAY_MS = 400; // The spinner costs a frame per step, which would slow a short task.
const busyMessages = new Map();
let busyTimer = null;

export function showError(error) {
  // The header reports an unreachable server for as long as that lasts.
  if (error.name === "AbortError" || error.status === 0) return;
  const notices = getElement("notices");
  const message = formatSentence(error.message);
  if ([...notices.children].some((notice) => notice.textContent === message)) return;
  const notice = createElement(
    "div",
    {},
    message,
    createIconButton("cross", "Dismiss", () => notice.remove()),
  );
  notices.append(notice);
  setTimeout(() => notice.remove(), NOTICE_TIMEOUT_MS);
}

/** Show `message` while `task` is pending. Without a message, mark `task` as finished. */
export function setBusy(task, message) {
  if (message) busyMessages.set(task, message);
  else busyMessages.delete(task);
  const indicator = getElement("busy");
  indicator.textContent = busyMessages.values().next().value ?? "";
  if (busyMessages.size) {
    busyTimer ??= setTimeout(() => (indicator.hidden = false), BUSY_DELAY_MS);
  } else {
    clearTimeout(busyTimer);
    busyTimer = null;
    indicator.hidden = true;
  }
}
