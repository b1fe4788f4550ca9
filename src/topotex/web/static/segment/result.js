// Requests the open image's segmentation whenever one of its inputs changes, and displays it.
// A response is discarded if its inputs have changed by the time it arrives.

import { coalesceCalls, sendRequest } from "../core/api.js";
import { getElement } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { setBusy } from "../core/notices.js";
import { refreshProject } from "../core/project.js";
import { fetchMap, MAX_MAP_VALUE } from "../core/run_lengths.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";
import { getImageIdentity, reloadImage } from "../viewer/image.js";
import { packColor, setOverlayLayers } from "../viewer/overlay.js";
import { pullStrokes } from "./strokes.js";

const UNCERTAINTY_COLOR = "#ff2bd6";
const SUPERPIXEL_COLOR = "#ffe14d";
let maps = {}; // {labels, uncertainty, superpixels}
let displayedSignature = null;
let preparedSignature = null;
let sourceInputs = {};
let abortController = new AbortController();

export const isModelDisplayed = () => state.source === "model" && Boolean(state.project.model);

/** Return the query for the result to display, or null while an input is pending. */
function buildQuery() {
  const { image, method, connected, revision } = state;
  if (!image || revision === null) return null;
  const { key, page, version } = image;
  return {
    key,
    page,
    version,
    revision,
    ...(isModelDisplayed() ? { model: state.project.model.id } : { method, connected }),
  };
}

const getExtraMapName = () =>
  ["uncertainty", "superpixels"].includes(state.overlay) ? state.overlay : null;
const getSignature = () => JSON.stringify([buildQuery(), getExtraMapName()]);

function createLabelPalette(opacity) {
  const palette = new Int32Array(256);
  for (const { value, color } of state.labels) palette[value] = packColor(color, opacity);
  return palette;
}

function drawResult() {
  const { overlay, opacity } = state;
  const layers = [];
  if (overlay === "uncertainty" && maps.uncertainty) {
    const opacityPerLevel = Math.min(2 * opacity, 1) / maps.uncertainty.metadata.maximum;
    const fill = new Int32Array(256).map((_, level) =>
      packColor(UNCERTAINTY_COLOR, Math.min(level * opacityPerLevel, 1)),
    );
    layers.push({ map: maps.uncertainty, fill });
  }
  if (overlay === "superpixels" && maps.superpixels) {
    const edge = new Int32Array(MAX_MAP_VALUE + 1).fill(
      packColor(SUPERPIXEL_COLOR, Math.min(1.5 * opacity, 1)),
    );
    layers.push({ map: maps.superpixels, edge, isThin: true });
  }
  if (maps.labels)
    layers.push({
      map: maps.labels,
      fill: overlay === "fill" && createLabelPalette(opacity),
      edge: createLabelPalette(1),
    });
  setOverlayLayers("segment", layers);
}

function setMaps(newMaps, resultError = null) {
  maps = newMaps;
  drawResult();
  setState({ pixelCounts: maps.labels?.pixelCounts ?? null, resultError });
}

async function fetchMaps(query, signal) {
  const { key, page, version } = query;
  const { method } = state;
  const extraMapName = getExtraMapName();
  const signature = JSON.stringify([key, page, version, method]);
  if (!query.model && preparedSignature !== signature) {
    setBusy("result", "Computing features. You can paint meanwhile…");
    await sendRequest("prepare", { key, page, method }, { method: "POST", signal });
    preparedSignature = signature;
  }
  setBusy("result", query.model ? "Applying the model…" : "Updating…");
  const newMaps = { labels: await fetchMap("result", query, signal) };
  if (extraMapName)
    newMaps[extraMapName] = await fetchMap(extraMapName, { method, ...query }, signal);
  return newMaps;
}

const updateResult = coalesceCalls(async () => {
  const query = buildQuery();
  const signature = getSignature();
  if (!query || signature === displayedSignature || state.mode !== "segment") return;
  const { signal } = abortController;
  let newMaps = {};
  let resultError = null;
  try {
    newMaps = await fetchMaps(query, signal);
  } catch (error) {
    // The file, the journals or the model differ from what this tab has loaded.
    if (error.status === 409) await Promise.all([reloadImage(), pullStrokes(), refreshProject()]);
    resultError = error.message;
  }
  setBusy("result");
  if (signal.aborted || signature !== getSignature()) return;
  displayedSignature = signature;
  setMaps(newMaps, resultError);
  renderResultStatus();
  refreshProject();
});

function retryResult() {
  if (!state.resultError) return;
  displayedSignature = null;
  renderResultStatus();
  updateResult();
}

function renderResultStatus() {
  const isCurrent = displayedSignature === getSignature();
  const query = buildQuery();
  getElement("stage").dataset.result = !isCurrent ? "updating" : maps.labels ? "current" : "none";
  configureDownload("result", isCurrent && maps.labels, query);
  configureDownload("strokes", query && state.strokes.scribbles.length, query);
}

/**
 * Display a current model, because the results table comes from it. After a new stroke, display
 * the segmentation from the strokes, unless they lack some of the model's labels, as a few
 * corrections do.
 */
function selectSource() {
  const {
    strokes,
    project: { model },
    outbox,
  } = state;
  const previous = sourceInputs;
  sourceInputs = {
    image: String(getImageIdentity()),
    strokes,
    modelId: model?.id,
    isCurrent: model?.is_current,
  };
  if (Object.keys(sourceInputs).every((name) => sourceInputs[name] === previous[name])) return;
  const isSameImage = sourceInputs.image === previous.image;
  const isCurrent =
    model?.is_current && !(isSameImage && outbox.some(({ type }) => type === "edit"));
  const isComplete =
    model?.classes.every((value) => strokes.scribbles.some(({ label }) => label === value)) ?? true;
  const usesStrokes = isComplete || (isSameImage && state.source === "strokes");
  setState({ source: strokes.scribbles.length && !isCurrent && usesStrokes ? "strokes" : "model" });
}

const createOverlayAction = (overlay) => () => setState({ overlay });

getElement("retry-result").onclick = retryResult;
getElement("opacity").oninput = ({ target }) => setState({ opacity: target.valueAsNumber });
getElement("connected").onchange = ({ target }) => setState({ connected: target.checked });
getElement("covariance-method").onchange = ({ target }) =>
  setState({ method: target.checked ? "covariance" : "extended" });
window.addEventListener("focus", retryResult);

watchSelector(["image"], getImageIdentity, () => {
  abortController.abort();
  abortController = new AbortController();
  displayedSignature = preparedSignature = null;
  setMaps({});
});
watchState(["strokes", "image", "project"], selectSource);
watchState(
  ["image", "revision", "source", "method", "connected", "overlay", "project", "mode"],
  () => {
    getElement("sources").hidden = !state.project.model;
    getElement("connected").disabled = getElement("covariance-method").disabled =
      isModelDisplayed();
    getElement("connected").checked = state.connected;
    getElement("covariance-method").checked = state.method === "covariance";
    renderResultStatus();
    updateResult();
  },
);
watchState(["isOnline", "mode"], retryResult);
watchState(["overlay", "opacity", "labels"], () => {
  getElement("opacity").value = state.opacity;
  drawResult();
});
registerShortcuts(
  ["segment"],
  [
    [
      "F O",
      "Fill, outlines",
      { f: createOverlayAction("fill"), o: createOverlayAction("outlines") },
    ],
    [
      "U S",
      "Uncertainty, superpixels",
      { u: createOverlayAction("uncertainty"), s: createOverlayAction("superpixels") },
    ],
  ],
);
