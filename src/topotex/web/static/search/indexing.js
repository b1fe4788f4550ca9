// The controls of the two jobs that describe all images: for the Search and the Classify view.

import { setMessage } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { isJobRunning, sendCommand } from "../core/project.js";
import { state, watchState } from "../core/state.js";

function getStatusMessage(status) {
  if (!status)
    return ["Each image's texture is measured once. An update reads only new and changed files."];
  if (!status.is_current)
    return [
      "The images, exclusions or settings may have changed since the last update.",
      "warning",
    ];
  return [`${formatCount(status.image_count, "image")}, up to date.`];
}

/** Bind the section of the job `jobName`, whose status is `project[statusKey]`. */
function bindSection(jobName, statusKey, startText) {
  const section = document.querySelector(`[data-job=${jobName}]`).parentElement;
  const button = section.querySelector("button");
  button.onclick = () => sendCommand("POST", jobName);
  watchState(["project"], () => {
    const status = state.project[statusKey];
    setMessage(section.querySelector("p"), ...getStatusMessage(status));
    button.textContent = status ? "Update" : startText;
    button.classList.toggle("primary", !status?.is_current);
    button.disabled = isJobRunning(jobName);
  });
}

bindSection("index", "index", "Index the directory");
bindSection("describe", "descriptors", "Describe the images");
