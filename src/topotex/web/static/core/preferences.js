// Display preferences that survive a reload. Each tab has its own; a new tab starts from the last.

import "./project.js";
import { setState, state, watchState } from "./state.js";

const STORAGE_PREFIX = `topotex:${state.project.id}:preference:`;
const PERSISTENT_KEYS = [
  "mode",
  "selection",
  "displayChannel",
  "labelValue",
  "overlay",
  "opacity",
  "connected",
  "method",
];

export function readPreference(name, defaultValue) {
  const stored =
    sessionStorage.getItem(STORAGE_PREFIX + name) ?? localStorage.getItem(STORAGE_PREFIX + name);
  return stored === null ? defaultValue : JSON.parse(stored);
}

export function writePreference(name, value) {
  for (const storage of [sessionStorage, localStorage])
    storage.setItem(STORAGE_PREFIX + name, JSON.stringify(value));
}

for (const key of PERSISTENT_KEYS) {
  setState({ [key]: readPreference(key, state[key]) });
  watchState([key], () => writePreference(key, state[key]));
}
