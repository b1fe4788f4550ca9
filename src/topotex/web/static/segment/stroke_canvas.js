// Draws the scribbles, the exclusions, and the stroke in progress.

import { createElement, getElement } from "../core/dom.js";
import { findLabel } from "../core/label_sets.js";
import { isDeepEqual, state, watchState } from "../core/state.js";
import { getStageSize, resetImageContext } from "../viewer/camera.js";

export const ERASER_LABEL = 0;
const HATCH_PERIOD = 10; // Device pixels.
const hatchTile = createHatchTile();
const drawnInputs = {}; // By layer name.
let draft = null; // {layerName, stroke}

function createHatchTile() {
  const tile = createElement("canvas", { width: HATCH_PERIOD, height: HATCH_PERIOD });
  const context = tile.getContext("2d");
  context.fillStyle = "#101216";
  context.fillRect(0, 0, HATCH_PERIOD, HATCH_PERIOD);
  context.strokeStyle = "#c8ced9";
  context.moveTo(0, HATCH_PERIOD);
  context.lineTo(HATCH_PERIOD, 0);
  context.stroke();
  return tile;
}

function drawStroke(context, { label, size, points, rectangle, shape }, paint) {
  context.save();
  // An exclusion of all images covers the same part of the frame in an image of another size.
  context.scale(state.image.width / shape[1], state.image.height / shape[0]);
  context.globalCompositeOperation = label === ERASER_LABEL ? "destination-out" : "source-over";
  paint?.setTransform(context.getTransform().inverse());
  context.strokeStyle = context.fillStyle = paint ?? findLabel(label)?.color ?? "#ffffff";
  if (rectangle) {
    const [[x0, y0], [x1, y1]] = points;
    context.fillRect(
      Math.min(x0, x1),
      Math.min(y0, y1),
      Math.abs(x1 - x0) + 1,
      Math.abs(y1 - y0) + 1,
    );
  } else {
    context.lineWidth = Math.max(size, 1 / state.camera.scale);
    context.beginPath();
    context.moveTo(points[0][0] + 0.49, points[0][1] + 0.5); // The offset makes one point a dot.
    for (const [x, y] of points) context.lineTo(x + 0.5, y + 0.5);
    context.stroke();
  }
  context.restore();
}

function drawLayer(layerName) {
  const canvas = getElement(`layer-${layerName}`);
  const draftStrokes = draft?.layerName === layerName ? [draft.stroke] : [];
  const strokes = [
    ...state.strokes[layerName].filter(({ id }) => id !== draftStrokes[0]?.id),
    ...draftStrokes,
  ];
  // Committing the draft changes no pixel, and a redraw would delay its segmentation.
  const inputs = [
    strokes.map(({ id, points }) => [id, points.length, points.at(-1)]),
    state.labels.map(({ value, color }) => [value, color]),
    [state.camera, state.image, getStageSize()],
  ];
  if (isDeepEqual(inputs, drawnInputs[layerName])) return;
  drawnInputs[layerName] = inputs;
  canvas.hidden = !strokes.length || !state.image;
  if (canvas.hidden) return;
  const context = resetImageContext(canvas);
  context.rect(0, 0, state.image.width, state.image.height);
  context.clip();
  context.lineCap = context.lineJoin = "round";
  const paint = layerName === "scribbles" ? null : context.createPattern(hatchTile, "repeat");
  for (const stroke of strokes) drawStroke(context, stroke, paint);
}

/** Show `stroke` on a layer until this is called without one. */
export function setDraftStroke(layerName, stroke) {
  draft = stroke && { layerName, stroke };
  drawLayer(layerName);
}

watchState(["strokes", "camera", "labels", "image"], () =>
  Object.keys(state.strokes).forEach(drawLayer),
);
