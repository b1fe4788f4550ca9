// Shows the current point magnified, without any prediction. The next crops are prefetched.

import { fetchBitmap } from "../core/api.js";
import { clamp, getElement } from "../core/dom.js";
import { formatSentence } from "../core/format.js";
import { readPreference, writePreference } from "../core/preferences.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { state, watchSelector } from "../core/state.js";
import { getCurrentIndex, isCountEditable } from "./answers.js";

const PREFETCH_COUNT = 4;
const FIELD_SIDES = [17, 33, 65, 129, 257]; // Image pixels across the magnified view.
const MARKER_COLOR = "#ffe14d";
const canvas = getElement("point");
const contextCanvas = getElement("point-context");
const crops = new Map(); // Promises of bitmaps, by count id and point index.
let zoomIndex = readPreference("pointZoom", 2);
let bitmap = null;

function loadCrop(index) {
  const { id } = state.pointCount;
  const cacheKey = `${id} ${index}`;
  if (!crops.has(cacheKey)) {
    crops.set(cacheKey, fetchBitmap("count/crop", { id, index }));
    crops.get(cacheKey).catch(() => crops.delete(cacheKey));
    if (crops.size > 4 * PREFETCH_COUNT) crops.delete(crops.keys().next().value);
  }
  return crops.get(cacheKey);
}

/** Stroke the current path in the marker color, with a dark outline. */
function strokeMarker(context, width) {
  for (const [color, lineWidth] of [
    ["#000000c0", 2 * width],
    [MARKER_COLOR, width],
  ]) {
    Object.assign(context, { strokeStyle: color, lineWidth });
    context.stroke();
  }
}

function drawPoint() {
  const side = canvas.width;
  const context = canvas.getContext("2d");
  const overview = contextCanvas.getContext("2d");
  context.reset();
  overview.reset();
  if (!bitmap) return;
  const fieldSide = FIELD_SIDES[zoomIndex];
  const offset = (bitmap.width - fieldSide) / 2;
  context.imageSmoothingEnabled = false;
  context.drawImage(bitmap, offset, offset, fieldSide, fieldSide, 0, 0, side, side);
  const gap = Math.max(side / fieldSide, side / 60); // The marker leaves the pixel itself visible.
  for (const [x, y] of [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ]) {
    context.moveTo(side / 2 + x * gap, side / 2 + y * gap);
    context.lineTo(side / 2 + x * (gap + side / 14), side / 2 + y * (gap + side / 14));
  }
  strokeMarker(context, 3);
  overview.drawImage(bitmap, 0, 0);
  overview.rect(offset, offset, fieldSide, fieldSide);
  strokeMarker(overview, 1.5);
}

/** Return the index of the point to show, or null if there is none. */
function getDisplayedIndex() {
  if (state.mode !== "count" || !isCountEditable()) return null;
  return getCurrentIndex() < state.pointCount.answers.length ? getCurrentIndex() : null;
}

async function showPoint([index]) {
  delete canvas.dataset.index;
  getElement("point-error").textContent = "";
  if (index === null) return;
  const crop = await loadCrop(index).catch((error) => error);
  if (index !== getDisplayedIndex()) return;
  bitmap = crop instanceof Error ? null : crop;
  drawPoint();
  if (!bitmap) getElement("point-error").textContent = formatSentence(crop.message);
  if (bitmap || crop.status) canvas.dataset.index = index; // An unreadable point can be skipped.
  const end = Math.min(index + 1 + PREFETCH_COUNT, state.pointCount.answers.length);
  for (let next = index + 1; next < end; next++) loadCrop(next);
}

function stepZoom(step) {
  zoomIndex = clamp(zoomIndex - step, 0, FIELD_SIDES.length - 1);
  writePreference("pointZoom", zoomIndex);
  drawPoint();
}

getElement("point-zoom-in").onclick = () => stepZoom(1);
getElement("point-zoom-out").onclick = () => stepZoom(-1);
watchSelector(
  ["pointCount", "outbox", "mode", "isOnline"],
  () => [getDisplayedIndex(), state.pointCount?.id, state.isOnline],
  showPoint,
);
registerShortcuts(
  ["count"],
  [
    [
      "+ -",
      "Zoom in, out",
      { "+": () => stepZoom(1), "=": () => stepZoom(1), "-": () => stepZoom(-1) },
    ],
  ],
);
