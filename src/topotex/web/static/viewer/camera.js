// Zoom and pan, and conversions between stage and image coordinates.

import { clamp, getElement } from "../core/dom.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";

export const VIEWER_MODES = ["segment", "search", "shapes"];
const FIT_MARGIN = 14; // CSS pixels.
const MAX_SCALE = 40;
const ZOOM_STEP = 1.5;
const PAN_STEP = 80; // CSS pixels per key press.
const stage = getElement("stage");
let isFitted = true;

function computeFitScale({ width, height }) {
  const getAvailableSize = (side) => Math.max(side - 2 * FIT_MARGIN, 1);
  return Math.min(
    getAvailableSize(stage.clientWidth) / width,
    getAvailableSize(stage.clientHeight) / height,
    MAX_SCALE,
  );
}

function fitImage() {
  isFitted = true;
  const { image } = state;
  if (!image || !stage.clientWidth) return;
  const scale = computeFitScale(image);
  setState({
    camera: {
      scale,
      x: (stage.clientWidth - image.width * scale) / 2,
      y: (stage.clientHeight - image.height * scale) / 2,
    },
  });
}

/** Multiply the scale by `factor`, keeping the stage point (x, y) fixed. */
export function zoomCamera(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  if (!state.image) return;
  const { camera } = state;
  const scale = clamp(
    camera.scale * factor,
    Math.min(computeFitScale(state.image) / 2, 1),
    MAX_SCALE,
  );
  const ratio = scale / camera.scale;
  isFitted = false;
  setState({ camera: { scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio } });
}

export function panCamera(deltaX, deltaY) {
  const { scale, x, y } = state.camera;
  isFitted = false;
  setState({ camera: { scale, x: x + deltaX, y: y + deltaY } });
}

export function toStagePoint(event) {
  const { left, top } = stage.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** Return the [x, y] of the pixel under the pointer, which may be outside the image. */
export function toImagePoint(event) {
  const [x, y] = toStagePoint(event);
  const { camera } = state;
  return [Math.floor((x - camera.x) / camera.scale), Math.floor((y - camera.y) / camera.scale)];
}

/** Position `element` at image coordinates, and size it if `width` and `height` are passed. */
export function positionElement(element, x, y, width, height) {
  const { camera } = state;
  element.style.left = `${x * camera.scale + camera.x}px`;
  element.style.top = `${y * camera.scale + camera.y}px`;
  if (width === undefined) return;
  element.style.width = `${width * camera.scale}px`;
  element.style.height = `${height * camera.scale}px`;
}

export const getStageSize = (ratio = window.devicePixelRatio) =>
  [stage.clientWidth, stage.clientHeight].map((side) => Math.round(side * ratio));

/** Give `canvas` the stage's size. Assigning a size reallocates it, even if it is the same. */
export function resizeCanvas(canvas, ratio) {
  const [width, height] = getStageSize(ratio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
}

/** Clear a canvas that covers the stage, and return its context in image coordinates. */
export function resetImageContext(canvas) {
  const ratio = window.devicePixelRatio;
  const { scale, x, y } = state.camera;
  resizeCanvas(canvas, ratio);
  const context = canvas.getContext("2d");
  context.reset();
  context.setTransform(scale * ratio, 0, 0, scale * ratio, x * ratio, y * ratio);
  return context;
}

const zoomIn = () => zoomCamera(ZOOM_STEP);
const zoomOut = () => zoomCamera(1 / ZOOM_STEP);

new ResizeObserver(() => (isFitted ? fitImage() : panCamera(0, 0))).observe(stage);
getElement("zoom-in").onclick = zoomIn;
getElement("zoom-out").onclick = zoomOut;
getElement("zoom").onclick = () => zoomCamera(1 / state.camera.scale);
getElement("zoom-fit").onclick = fitImage;

// Another page or channel of the same file keeps the camera.
watchSelector(
  ["image"],
  () => [state.image?.key, state.image?.width, state.image?.height],
  fitImage,
);
watchState(
  ["camera"],
  () => (getElement("zoom").textContent = `${Math.round(state.camera.scale * 100)}%`),
);
registerShortcuts(VIEWER_MODES, [
  ["+ - 0", "Zoom in, out, to fit", { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: fitImage }],
  [
    "Shift+arrows",
    "Pan",
    {
      "shift+arrowleft": () => panCamera(PAN_STEP, 0),
      "shift+arrowright": () => panCamera(-PAN_STEP, 0),
      "shift+arrowup": () => panCamera(0, PAN_STEP),
      "shift+arrowdown": () => panCamera(0, -PAN_STEP),
    },
  ],
]);
