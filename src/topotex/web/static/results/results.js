// The Results view: loads the batch, and shows its status, totals and downloads.

import { coalesceCalls, fetchJson } from "../core/api.js";
import { createElement, createSwatch, getElement, setMessage } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { formatCount, formatPercent } from "../core/format.js";
import { getLabel } from "../core/label_sets.js";
import { showError } from "../core/notices.js";
import { isJobRunning, rescanDirectory, sendCommand } from "../core/project.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";

const DOWNLOAD_PATHS = ["table", "labels", "report", "geojson"];

const loadResults = coalesceCalls(async () => {
  const id = state.project.results?.id;
  if (!id) return setState({ results: null });
  if (state.mode !== "results" || id === state.results?.id) return;
  setState({ results: (await fetchJson("results").catch(showError)) ?? null });
});

function getResultsStatus({ results, scribbled }) {
  if (isJobRunning("segment")) return [""];
  if (!results)
    return [
      scribbled.length
        ? "Apply a model to all images to see their table here."
        : "Paint strokes in the Segment view, and apply a model to all images.",
    ];
  if (!results.is_current)
    return [`These results are outdated: ${results.outdated_reason}.`, "warning"];
  const flaggedCount = state.results?.rows.filter((row) => row.flag).length;
  const flagged = flaggedCount
    ? ` ${formatCount(flaggedCount, "is", "are")} marked for checking.`
    : "";
  return [
    `${formatCount(results.row_count, "result")}.${flagged} Click a row to correct its image.`,
  ];
}

function getUpdateAction({ results, model }) {
  if (!results) return model?.is_current ? "Apply to all images" : "Train and apply to all images";
  if (!results.is_current) return "Update the results";
  if (results.failure_count) return "Retry the failed files";
  return results.has_current_labels ? "" : "Update the overlays";
}

function renderStatus() {
  const { results, scribbled } = state.project;
  const isCurrent = Boolean(results?.is_current);
  setMessage(getElement("results-status"), ...getResultsStatus(state.project));
  const button = getElement("update-results");
  button.textContent = getUpdateAction(state.project);
  button.hidden = !button.textContent;
  button.classList.toggle("primary", !isCurrent);
  button.disabled = isJobRunning("segment") || !scribbled.length;
  getElement("results-view").classList.toggle("outdated", Boolean(results) && !isCurrent);
  getElement("results-empty").hidden = Boolean(results);
  for (const section of document.querySelectorAll(".needs-results")) section.hidden = !results;
  for (const path of DOWNLOAD_PATHS) configureDownload(path, isCurrent);
}

function renderTotals() {
  const { values = [], rows = [] } = state.results ?? {};
  const labels = values.map(getLabel);
  // As in the report, pixels are weighted by their area if every image is calibrated.
  const isCalibrated = rows.every((row) => row.pixel_size);
  const getWeight = (row) => (isCalibrated ? row.pixel_size ** 2 : 1);
  const counts = labels.map((_, index) =>
    rows.reduce((sum, row) => sum + row.pixel_counts[index] * getWeight(row), 0),
  );
  const totalCount = counts.reduce((sum, count) => sum + count, 0) || 1;
  const estimate = state.pointCount?.is_current ? state.pointCount.estimate : null;
  const items = labels.map(({ value, name, color }, index) => {
    const counted = estimate?.labels.find(({ label }) => label === value);
    const interval =
      counted &&
      `counted: ${formatPercent(counted.fraction)} (${formatPercent(counted.lower)} to ${formatPercent(counted.upper)})`;
    const output = createElement("output", {}, formatPercent(counts[index] / totalCount));
    return createElement(
      "li",
      {},
      createSwatch(color),
      createElement("span", { className: "clipped" }, name),
      output,
      interval ? createElement("small", { className: "note" }, interval) : "",
    );
  });
  getElement("totals").replaceChildren(...items);
}

getElement("update-results").onclick = () => sendCommand("POST", "apply");

watchSelector(["project", "mode"], () => [state.project.results?.id, state.mode], loadResults);
watchState(["mode"], () => state.mode === "results" && loadResults().then(rescanDirectory));
watchState(["project", "results"], renderStatus);
watchState(["results", "pointCount", "labels"], renderTotals);
