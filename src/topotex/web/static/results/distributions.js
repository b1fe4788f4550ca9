// The size distribution of each label's objects.

import { fetchJson } from "../core/api.js";
import { createElement, createSvgElement, createSwatch, getElement } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { formatCount, formatNumber, formatPercent } from "../core/format.js";
import { getLabel } from "../core/label_sets.js";
import { showError } from "../core/notices.js";
import { isJobRunning, sendCommand } from "../core/project.js";
import { state, watchSelector, watchState } from "../core/state.js";

const CHART_WIDTH = 300; // SVG units.
const CHART_HEIGHT = 56;
const MAX_BORDER_AREA_FRACTION = 0.5; // If more of a label's area is cut, its sizes mean little.
const formatSize = (size) => (size === null ? "–" : formatNumber(Number(size.toPrecision(3))));

function createHistogram({ edges, counts }, color, unit) {
  const barWidth = CHART_WIDTH / counts.length;
  const maxCount = Math.max(...counts) || 1;
  const bars = counts.map((count, index) => {
    const height = count && Math.max((CHART_HEIGHT * count) / maxCount, 1);
    const tooltip = createSvgElement(
      "title",
      {},
      `${formatSize(edges[index])} to ${formatSize(edges[index + 1])} ${unit}: ${formatSize(count)}`,
    );
    return createSvgElement(
      "rect",
      { x: index * barWidth, y: CHART_HEIGHT - height, width: barWidth - 1, height, fill: color },
      tooltip,
    );
  });
  // The bins are evenly spaced in the logarithm of the diameter.
  const ticks = [edges[0], Math.sqrt(edges[0] * edges.at(-1)), edges.at(-1)].map((edge) =>
    createElement("span", {}, formatSize(edge)),
  );
  const chart = createSvgElement(
    "svg",
    {
      viewBox: `0 0 ${CHART_WIDTH} ${CHART_HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Histogram of diameters",
    },
    ...bars,
  );
  return [chart, createElement("div", { className: "axis" }, ...ticks)];
}

function createDistribution(summary) {
  const { label, count, d10, d50, d90, histogram } = summary;
  const { name, color } = getLabel(label);
  const unit = summary.unit.replace("um", "µm");
  const createNote = (text) => createElement("p", { className: "note" }, text);
  const caption = createElement(
    "figcaption",
    {},
    createSwatch(color),
    createElement("span", { className: "clipped" }, name),
    createElement("output", {}, formatCount(count, "object")),
  );
  const figure = createElement("figure", {}, caption);
  if (histogram) {
    const quantiles = `D10 ${formatSize(d10)}, D50 ${formatSize(d50)}, D90 ${formatSize(d90)}`;
    figure.append(
      ...createHistogram(histogram, color, unit),
      createNote(`Diameter in ${unit}: ${quantiles}`),
    );
  }
  if (summary.border_area_fraction > MAX_BORDER_AREA_FRACTION) {
    const borderPercent = formatPercent(summary.border_area_fraction, 0);
    const intercept = `${formatSize(summary.mean_intercept_length)} ${unit}`;
    const warning = createNote(
      `${borderPercent} of the area is in objects that the image border cuts, so these sizes mean little. Mean intercept length: ${intercept}.`,
    );
    warning.dataset.severity = "warning";
    figure.append(warning);
  }
  return figure;
}

async function renderDistributions([objectsId, isVisible]) {
  if (!isVisible) return;
  const summary = objectsId ? await fetchJson("objects").catch(showError) : null;
  getElement("distributions").replaceChildren(...(summary?.labels ?? []).map(createDistribution));
  if (summary) getElement("split-touching").checked = summary.split_touching;
}

const measureObjects = () =>
  sendCommand("POST", "objects", { split_touching: getElement("split-touching").checked });

getElement("measure-objects").onclick = measureObjects;
getElement("split-touching").onchange = () => state.project.objects_id && measureObjects();

watchSelector(
  ["project", "mode", "labels"],
  () => [state.project.objects_id, state.mode === "results", state.labels],
  renderDistributions,
);
watchState(["project"], () => {
  const { results, objects_id: objectsId } = state.project;
  getElement("measure-objects").hidden = Boolean(objectsId);
  getElement("measure-objects").disabled = getElement("split-touching").disabled =
    !results?.is_current || isJobRunning("objects");
  configureDownload("objects", objectsId);
});
