// Pointer gestures on the stage: drags, which each view handles, and pan, pinch and wheel zoom.

import { getElement } from "../core/dom.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchState } from "../core/state.js";
import { panCamera, toStagePoint, VIEWER_MODES, zoomCamera } from "./camera.js";

const WHEEL_LINE_HEIGHT = 30; // CSS pixels.
const WHEEL_ZOOM_RATE = 0.002; // Log scale per CSS pixel.
const TRACKPAD_PINCH_ZOOM_RATE = 0.01;
const stage = getElement("stage");
const dragFactories = {};
const pointerPositions = new Map(); // Stage points of the pressed pointers, by id.
let drag = null; // The view's drag. While pointers are pressed without one, they move the camera.

export const isPanToolActive = () =>
  state.isSpacePressed || (state.mode === "segment" && state.tool === "pan");

export const isPointerPressed = () => pointerPositions.size > 0;

/** In `mode`, `startDrag(event)` starts a drag and returns its {onMove, onEnd, onCancel}. */
export function registerDrag(mode, startDrag) {
  dragFactories[mode] = startDrag;
}

/** Return the centroid of the first two pointers and their distance, which is 0 for one pointer. */
function measurePointers() {
  const [first, second = first] = pointerPositions.values();
  return {
    x: (first[0] + second[0]) / 2,
    y: (first[1] + second[1]) / 2,
    distance: Math.hypot(first[0] - second[0], first[1] - second[1]),
  };
}

stage.addEventListener("pointerdown", (event) => {
  if (!state.image) return;
  document.activeElement.blur(); // Commits a rename, and returns the keys to the shortcuts.
  stage.setPointerCapture(event.pointerId);
  pointerPositions.set(event.pointerId, toStagePoint(event));
  drag?.onCancel?.(); // A second finger turns the drag into a pinch.
  const isDrag = pointerPositions.size === 1 && event.button === 0 && !isPanToolActive();
  drag = isDrag ? dragFactories[state.mode](event) : null;
});

stage.addEventListener("pointermove", (event) => {
  if (!pointerPositions.has(event.pointerId)) return;
  const previous = measurePointers();
  pointerPositions.set(event.pointerId, toStagePoint(event));
  if (drag) return drag.onMove?.(event);
  const current = measurePointers();
  panCamera(current.x - previous.x, current.y - previous.y);
  if (previous.distance && current.distance)
    zoomCamera(current.distance / previous.distance, current.x, current.y);
});

for (const type of ["pointerup", "pointercancel"]) {
  stage.addEventListener(type, (event) => {
    if (!pointerPositions.delete(event.pointerId)) return;
    const finishedDrag = drag;
    drag = null;
    finishedDrag?.onEnd(event);
  });
}

stage.addEventListener("contextmenu", (event) => event.preventDefault());
stage.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const distance = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT : 1);
    const rate = event.ctrlKey ? TRACKPAD_PINCH_ZOOM_RATE : WHEEL_ZOOM_RATE;
    zoomCamera(Math.exp(-distance * rate), ...toStagePoint(event));
  },
  { passive: false },
);

const hideOverlays = (isHidden) => stage.classList.toggle("overlays-hidden", isHidden);

window.addEventListener("keyup", (event) => {
  if (event.key.toLowerCase() === "h") hideOverlays(false);
  if (event.key === " " && state.isSpacePressed) {
    event.preventDefault();
    setState({ isSpacePressed: false });
  }
});
window.addEventListener("blur", () => {
  hideOverlays(false);
  setState({ isSpacePressed: false });
});

watchState(["mode", "tool", "isSpacePressed"], () =>
  stage.classList.toggle("pannable", isPanToolActive()),
);
registerShortcuts(VIEWER_MODES, [
  ["Space", "Hold and drag to pan", { " ": () => setState({ isSpacePressed: true }) }],
  ["H", "Hold to hide overlays", { h: () => hideOverlays(true) }],
]);
