// The brush, rectangle and eraser tools, and the brush cursor.

import { clamp, getElement } from "../core/dom.js";
import { findLabel } from "../core/label_sets.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchState } from "../core/state.js";
import { toImagePoint, toStagePoint } from "../viewer/camera.js";
import { isPanToolActive, registerDrag } from "../viewer/gestures.js";
import { ERASER_LABEL, setDraftStroke } from "./stroke_canvas.js";
import { commitEdit, getActiveLayerName } from "./strokes.js";

const EXCLUSION_LABEL = 1;
const MAX_BRUSH_DIAMETER = 512; // Image pixels.
const DEFAULT_SCREEN_DIAMETER = 10; // CSS pixels.
const BRUSH_STEP_FRACTION = 0.2;
const cursor = getElement("cursor");
let isDiameterChosen = false;

function getActiveLabel() {
  if (state.tool === "eraser") return ERASER_LABEL;
  return state.isExcluding ? EXCLUSION_LABEL : state.labelValue;
}

function intersectsImage({ points, size }, { width, height }) {
  const overlaps = (axis, side) =>
    points.some((point) => point[axis] > -size / 2) &&
    points.some((point) => point[axis] < side + size / 2);
  return overlaps(0, width) && overlaps(1, height);
}

registerDrag("segment", (firstEvent) => {
  const { image } = state;
  const layerName = getActiveLayerName();
  const start = toImagePoint(firstEvent);
  const geometry =
    state.tool === "rectangle"
      ? { rectangle: true, size: 1, points: [start, start] }
      : { size: state.brushDiameter, points: [start] };
  const stroke = { id: crypto.randomUUID(), label: getActiveLabel(), ...geometry };
  const drawDraft = () =>
    setDraftStroke(layerName, { ...stroke, shape: [image.height, image.width] });
  drawDraft();
  return {
    onMove(event) {
      const samples = event.getCoalescedEvents?.() ?? [];
      for (const point of (samples.length ? samples : [event]).map(toImagePoint)) {
        if (stroke.rectangle) stroke.points[1] = point;
        else if (String(point) !== String(stroke.points.at(-1))) stroke.points.push(point);
      }
      drawDraft();
    },
    onEnd() {
      if (intersectsImage(stroke, image)) commitEdit(layerName, image, { add: stroke });
      setDraftStroke(layerName, null);
    },
    onCancel: () => setDraftStroke(layerName, null),
  };
});

const setDiameter = (diameter) =>
  setState({ brushDiameter: clamp(Math.round(diameter), 1, MAX_BRUSH_DIAMETER) });

function chooseDiameter(diameter) {
  isDiameterChosen = true;
  setDiameter(diameter);
}

const stepDiameter = (sign) =>
  chooseDiameter(
    state.brushDiameter + sign * Math.max(1, state.brushDiameter * BRUSH_STEP_FRACTION),
  );
const createToolAction = (tool) => () => setState({ tool });

getElement("brush-size").oninput = ({ target }) => chooseDiameter(2 ** target.valueAsNumber);
getElement("stage").addEventListener("pointermove", (event) => {
  cursor.hidden =
    state.mode !== "segment" || !state.image || state.tool === "rectangle" || isPanToolActive();
  [cursor.style.left, cursor.style.top] = toStagePoint(event).map((value) => `${value}px`);
});
getElement("stage").addEventListener("pointerleave", () => (cursor.hidden = true));

watchState(["image", "mode"], () => {
  if (state.image && !isDiameterChosen)
    requestAnimationFrame(
      () => isDiameterChosen || setDiameter(DEFAULT_SCREEN_DIAMETER / state.camera.scale),
    );
});
watchState(["brushDiameter", "camera", "tool", "labelValue", "isExcluding", "labels"], () => {
  getElement("brush-size").value = Math.log2(state.brushDiameter);
  getElement("brush-diameter").value = `${state.brushDiameter} px`;
  cursor.style.width = cursor.style.height = `${state.brushDiameter * state.camera.scale}px`;
  const color = state.isExcluding ? "#101216" : findLabel(state.labelValue)?.color;
  cursor.style.background = state.tool === "eraser" ? "none" : `${color}80`;
});
registerShortcuts(
  ["segment"],
  [
    ["B R", "Brush, rectangle", { b: createToolAction("brush"), r: createToolAction("rectangle") }],
    ["E M", "Eraser, pan", { e: createToolAction("eraser"), m: createToolAction("pan") }],
    ["[ ]", "Smaller, larger brush", { "[": () => stepDiameter(-1), "]": () => stepDiameter(1) }],
  ],
);
