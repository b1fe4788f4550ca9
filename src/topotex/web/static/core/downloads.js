// Download buttons. The file is fetched first, so that a failure is shown instead of saved.

import { sendRequest } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { showError } from "./notices.js";
import { refreshProject } from "./project.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

async function downloadFile(button, path, query) {
  button.ariaBusy = true;
  try {
    const response = await sendRequest(`download/${path}`, query);
    const href = URL.createObjectURL(await response.blob());
    createElement("a", {
      href,
      download: decodeURIComponent(response.headers.get("X-File-Name")),
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  } catch (error) {
    showError(error);
    refreshProject();
  }
  button.ariaBusy = false;
}

/** Make the button `download-${path}` download that API path, or disable it. */
export function configureDownload(path, isEnabled, query = {}) {
  const button = getElement(`download-${path}`);
  button.disabled = !isEnabled;
  button.onclick = () => downloadFile(button, path, query);
}
