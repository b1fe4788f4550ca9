// Draws integer maps over the image. They are sampled at screen pixels, so the cost is independent
// of the image size and outlines are sharp at any zoom.

import { getElement } from "../core/dom.js";
import { state, watchState } from "../core/state.js";
import { resizeCanvas } from "./camera.js";

const canvas = getElement("overlay");
const layersByMode = {};
let frame = null; // The ImageData, which is reused.

/** Pack a "#rrggbb" color and an opacity into one little-endian RGBA pixel. */
export function packColor(color, opacity) {
  const rgb = parseInt(color.slice(1), 16);
  return (Math.round(opacity * 255) << 24) | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16);
}

/**
 * Set the layers of a view, each {map, fill, edge, isThin}. `fill` and `edge` map a value to the
 * packed color of its regions' interior and border. A thin edge is drawn on one side only.
 */
export function setOverlayLayers(mode, layers) {
  layersByMode[mode] = layers;
  if (mode === state.mode) drawOverlay();
}

/** Along one axis, return the first screen pixel on the image and the map index of each one. */
function computeMapIndices(offset, imageSide, mapSide, screenSide) {
  const extent = imageSide * state.camera.scale;
  const first = Math.max(Math.round(offset), 0);
  const indices = new Int32Array(
    Math.max(Math.min(Math.round(offset + extent), screenSide) - first, 0),
  );
  for (let i = 0; i < indices.length; i++) {
    indices[i] = Math.min(((first + i + 0.5 - offset) / extent) * mapSide, mapSide - 1);
  }
  return [first, indices];
}

function drawLayer({ map, fill, edge, isThin }, pixels) {
  const { camera, image } = state;
  const [left, columns] = computeMapIndices(camera.x, image.width, map.width, canvas.width);
  const [top, rows] = computeMapIndices(camera.y, image.height, map.height, canvas.height);
  const width = columns.length;
  const stride = canvas.width;
  let row = new Uint16Array(width);
  let previousRow = new Uint16Array(width);
  for (let y = 0; y < rows.length; y++) {
    [row, previousRow] = [previousRow, row];
    map.sampleRow(rows[y], columns, row);
    const start = (top + y) * stride + left;
    if (fill) for (let x = 0; x < width; x++) pixels[start + x] = fill[row[x]];
    if (!edge) continue;
    for (let x = 0; x < width; x++) {
      const value = row[x];
      if (x && row[x - 1] !== value) {
        pixels[start + x] = edge[value] || edge[row[x - 1]];
        if (!isThin) pixels[start + x - 1] = edge[row[x - 1]] || edge[value];
      }
      if (y && previousRow[x] !== value) {
        pixels[start + x] = edge[value] || edge[previousRow[x]];
        if (!isThin) pixels[start + x - stride] = edge[previousRow[x]] || edge[value];
      }
    }
  }
}

function drawOverlay() {
  const layers = state.image ? (layersByMode[state.mode] ?? []) : [];
  resizeCanvas(canvas, 1);
  const { width, height } = canvas;
  if (!width || !height) return;
  if (frame?.width !== width || frame.height !== height) frame = new ImageData(width, height);
  const pixels = new Int32Array(frame.data.buffer).fill(0);
  for (const layer of layers) drawLayer(layer, pixels);
  canvas.getContext("2d").putImageData(frame, 0, 0);
}

watchState(["camera", "mode", "image"], drawOverlay);
