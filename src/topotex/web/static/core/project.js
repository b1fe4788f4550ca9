// Keeps `state.project` current. Importing this module waits for the first response.

import { coalesceCalls, fetchJson, sendJson } from "./api.js";
import { showError } from "./notices.js";
import { setStateIfChanged, state } from "./state.js";

const BUSY_POLL_MS = 300; // While a job or a directory scan is running.
const IDLE_POLL_MS = 2000;
const tabChannel = new BroadcastChannel("topotex");
const firstResponse = Promise.withResolvers();
let pollTimer;

export const isJobRunning = (name) => state.project.jobs[name]?.state === "running";

export const refreshProject = coalesceCalls(async (isSuperseded) => {
  clearTimeout(pollTimer);
  let delay = IDLE_POLL_MS;
  try {
    const project = await fetchJson("project");
    if (isSuperseded()) return;
    setStateIfChanged({ project, isOnline: true });
    firstResponse.resolve();
    if (project.is_scanning || Object.keys(project.jobs).some(isJobRunning)) delay = BUSY_POLL_MS;
  } catch (error) {
    showError(error);
    setStateIfChanged({ isOnline: !error.isDisconnected });
  }
  pollTimer = setTimeout(refreshProject, delay);
});

export const notifyOtherTabs = () => tabChannel.postMessage(null);

/** Call `listener` when another tab or program may have changed the files. */
export function onExternalChange(listener) {
  tabChannel.addEventListener("message", () => listener());
  window.addEventListener("focus", () => listener());
}

/** Send a command and refresh the project. Return the response, or undefined after an error. */
export async function sendCommand(method, path, query, json) {
  const response = await sendJson(method, path, query, json).catch(showError);
  notifyOtherTabs();
  await refreshProject();
  return response;
}

export const rescanDirectory = () => sendCommand("POST", "scan");

tabChannel.addEventListener("message", refreshProject);
window.addEventListener("focus", rescanDirectory);
refreshProject();
await firstResponse.promise;
