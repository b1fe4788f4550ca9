// The Level lines view: the nested shapes that contain the pixel under the pointer.

import { coalesceCalls } from "../core/api.js";
import { createElement, createSwatch, getElement } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { setBusy } from "../core/notices.js";
import { fetchMap } from "../core/run_lengths.js";
import { state, watchState } from "../core/state.js";
import { positionElement, toImagePoint } from "../viewer/camera.js";
import { isPointerPressed, registerDrag } from "../viewer/gestures.js";
import { packColor, setOverlayLayers } from "../viewer/overlay.js";

// From the smallest shape to the largest.
const SHAPE_COLORS = [
  "#fff45c",
  "#ffb03b",
  "#ff6b57",
  "#f562c8",
  "#a780ff",
  "#55a4ff",
  "#3fdbd0",
  "#7be06b",
];
const FILL_OPACITY = 0.3;
let point = null;
let isPinned = false;

function createShapeRow({ polarity, level, area, elongation, compactness }, index) {
  const values = [
    formatNumber(level),
    formatNumber(area),
    elongation.toFixed(2),
    compactness.toFixed(2),
  ];
  const firstCell = createElement(
    "td",
    {},
    createSwatch(SHAPE_COLORS[index]),
    polarity > 0 ? "Bright" : "Dark",
  );
  return createElement("tr", {}, firstCell, ...values.map((text) => createElement("td", {}, text)));
}

/** Show a `map` whose values count the listed shapes that contain each pixel. */
function renderShapes(map, caption) {
  const shapes = map?.metadata.shapes ?? [];
  const createPalette = (opacity) =>
    Int32Array.of(
      0,
      ...shapes.map((_, depth) => packColor(SHAPE_COLORS[shapes.length - 1 - depth], opacity)),
    );
  setOverlayLayers(
    "shapes",
    map ? [{ map, fill: createPalette(FILL_OPACITY), edge: createPalette(1) }] : [],
  );
  getElement("shapes").hidden = !shapes.length;
  getElement("shapes").tBodies[0].replaceChildren(...shapes.map(createShapeRow));
  getElement("shape-count").textContent = caption;
}

const updateShapes = coalesceCalls(async () => {
  const { image } = state;
  if (!image || !point) return;
  const [x, y] = point;
  setBusy("shapes", "Tracing level lines…");
  try {
    const map = await fetchMap("shapes", {
      key: image.key,
      page: image.page,
      x,
      y,
      limit: SHAPE_COLORS.length,
    });
    const { shapes, ancestor_count: ancestorCount, total_count: totalCount } = map.metadata;
    const subset = shapes.length < ancestorCount ? `; ${shapes.length} are shown` : "";
    const caption = `Pixel (${x}, ${y}) lies in ${formatNumber(ancestorCount)} of the image's ${formatCount(totalCount, "shape")}${subset}.`;
    if (image === state.image) renderShapes(map, caption);
  } catch (error) {
    if (image === state.image) renderShapes(null, error.message);
  }
  setBusy("shapes");
});

function followPointer(event) {
  const [x, y] = toImagePoint(event);
  if (!state.image || x < 0 || y < 0 || x >= state.image.width || y >= state.image.height) return;
  point = [x, y];
  updateShapes();
}

function renderPin() {
  getElement("pin").hidden = !isPinned;
  if (isPinned) positionElement(getElement("pin"), point[0] + 0.5, point[1] + 0.5);
}

getElement("stage").addEventListener("pointermove", (event) => {
  if (state.mode === "shapes" && !isPinned && !isPointerPressed()) followPointer(event);
});
registerDrag("shapes", () => ({
  onEnd(event) {
    followPointer(event);
    isPinned = !isPinned && point !== null;
    renderPin();
  },
}));

watchState(["image"], () => {
  [point, isPinned] = [null, false];
  renderShapes(null, "");
});
watchState(["image", "mode"], () => {
  if (state.mode !== "shapes" || !state.image) return;
  point ??= [state.image.width >> 1, state.image.height >> 1];
  updateShapes();
});
watchState(["camera", "image"], renderPin);
