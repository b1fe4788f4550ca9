// The status panel of a background job: progress and a cancel button, then the outcome.

import { fetchJson } from "./api.js";
import { createElement, createPathLabel, setMessage } from "./dom.js";
import { formatCount, formatSentence } from "./format.js";
import { showError } from "./notices.js";
import { sendCommand } from "./project.js";
import { state, watchSelector } from "./state.js";

const MIN_ESTIMATE_SECONDS = 3; // Elapsed time before the remaining time is estimated.
const PAGE_HINT = "To select the page of all stacks, open one and check “Analyze only page”.";

function formatRemainingTime({ done_count: doneCount, total_count: totalCount, seconds }) {
  if (doneCount < 2 || seconds < MIN_ESTIMATE_SECONDS) return "";
  const remaining = (seconds * (totalCount - doneCount)) / doneCount;
  return remaining < 90
    ? `, about ${Math.ceil(remaining / 5) * 5} s left`
    : `, about ${Math.round(remaining / 60)} min left`;
}

/** Return a disclosure element that fetches all failures of the job when it is opened. */
function createFailureList(name, failureCount) {
  const list = createElement("ul");
  async function loadFailures() {
    const failures = (await fetchJson(`jobs/${name}/failures`).catch(showError)) ?? [];
    const items = document.createDocumentFragment();
    for (const failure of failures)
      items.append(createElement("li", {}, createPathLabel(failure.name), failure.message));
    if (failures.some(({ message }) => message.includes("--page")))
      items.prepend(createElement("li", {}, PAGE_HINT));
    list.replaceChildren(items);
  }
  const summary = createElement(
    "summary",
    {},
    `${formatCount(failureCount, "file")} could not be used`,
  );
  return createElement("details", { ontoggle: loadFailures }, summary, list);
}

function bindJobPanel(panel) {
  const name = panel.dataset.job;
  const message = createElement("p");
  const progress = createElement("progress");
  const cancelButton = createElement(
    "button",
    { onclick: () => sendCommand("DELETE", `jobs/${name}`) },
    "Cancel",
  );
  watchSelector(
    ["project"],
    () => state.project.jobs[name],
    (job) => {
      panel.dataset.state = job?.state ?? "";
      if (!job) return panel.replaceChildren();
      if (job.state !== "running") {
        setMessage(message, formatSentence(job.message), job.state === "failed" ? "error" : "");
        return panel.replaceChildren(
          message,
          job.failure_count ? createFailureList(name, job.failure_count) : "",
        );
      }
      if (!progress.isConnected) panel.replaceChildren(message, progress, cancelButton);
      cancelButton.disabled = job.is_cancelling;
      const counts = job.total_count
        ? `: ${job.done_count} of ${job.total_count}${formatRemainingTime(job)}`
        : "…";
      setMessage(message, job.is_cancelling ? "Cancelling…" : job.message + counts);
      if (job.total_count) progress.value = job.done_count / job.total_count;
      else progress.removeAttribute("value");
    },
  );
}

document.querySelectorAll("[data-job]").forEach(bindJobPanel);
