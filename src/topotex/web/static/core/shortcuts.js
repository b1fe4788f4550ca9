// Keyboard shortcut registry and dispatch, and the shortcut list in the help dialog.

import { createElement, getElement } from "./dom.js";
import { state } from "./state.js";

const shortcuts = [];

/**
 * Register shortcuts for the views in `modes`. Each row is [displayed keys, description, actions],
 * where `actions` maps a lowercase key, with optional "ctrl+" and "shift+" prefixes, to a function.
 */
export function registerShortcuts(modes, rows) {
  for (const [keys, description, actions] of rows)
    shortcuts.push({ modes, keys, description, actions });
}

/** Return actions that call `action` with 0 to 8 for the keys 1 to 9. */
export const createDigitActions = (action) =>
  Object.fromEntries([..."123456789"].map((digit, index) => [digit, () => action(index)]));

const getActiveShortcuts = () => shortcuts.filter(({ modes }) => modes.includes(state.mode));

function isHandledByControl({ target, key }) {
  if (document.querySelector("dialog[open]")) return true;
  if (target.matches("[type=text], [type=search], [type=number]")) return true;
  if (key.startsWith("Arrow")) return target.matches("[type=range], select");
  if (key === "Enter") return target.matches("button, summary");
  return (
    key === " " &&
    target.matches("button, input, select, summary") &&
    !getElement("stage").matches(":hover")
  );
}

function getKeyName(event) {
  // AltGr, which types brackets on many layouts, is reported as Ctrl+Alt.
  const hasControl = (event.ctrlKey || event.metaKey) && !event.altKey;
  const hasShift = event.shiftKey && (hasControl || event.key.startsWith("Arrow"));
  return `${hasControl ? "ctrl+" : ""}${hasShift ? "shift+" : ""}${event.key.toLowerCase()}`;
}

window.addEventListener("keydown", (event) => {
  if (isHandledByControl(event) || (event.altKey && event.key.startsWith("Arrow"))) return;
  const keyName = getKeyName(event);
  const action = getActiveShortcuts().find(({ actions }) => keyName in actions)?.actions[keyName];
  // Auto-repeat of a held key would label points or images that the user has not seen.
  if (!action || (event.repeat && /^[a-z\d]$/.test(keyName))) return;
  event.preventDefault();
  action();
});

function showHelp() {
  const entries = getActiveShortcuts().flatMap(({ keys, description }) => [
    createElement(
      "dt",
      {},
      ...keys.split(" ").flatMap((key) => [" ", createElement("kbd", {}, key)]),
    ),
    createElement("dd", {}, description),
  ]);
  getElement("shortcuts").replaceChildren(...entries);
  getElement("help").showModal();
}

getElement("show-help").onclick = showHelp;
registerShortcuts(
  ["segment", "results", "count", "classify", "search", "shapes"],
  [["?", "This help", { "?": showHelp }]],
);
