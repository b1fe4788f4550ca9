// Draws the open image with its display contrast, which is remembered for each image and channel.

import { coalesceCalls, fetchBitmap, fetchJson } from "../core/api.js";
import { getElement } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { showError } from "../core/notices.js";
import { readPreference, writePreference } from "../core/preferences.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { state, watchState } from "../core/state.js";
import { resetImageContext, VIEWER_MODES } from "./camera.js";

const PREVIEW_SIDE = 1400; // Pixels. This size is fetched first, and while a slider moves.
const FULL_SIDE = 8192;
const MAX_SMOOTHED_SCALE = 3; // Beyond this magnification, pixels are drawn as squares.
const MAX_REMEMBERED_LEVEL_COUNT = 200;
const sliders = [getElement("black-level"), getElement("white-level")];
let bitmap = null;
let levels = null; // [black, white]
let isSliding = false;

function drawImage() {
  const context = resetImageContext(getElement("image"));
  if (!bitmap || !state.image) return;
  context.imageSmoothingEnabled =
    (state.camera.scale * state.image.width) / bitmap.width < MAX_SMOOTHED_SCALE;
  context.imageSmoothingQuality = "medium";
  context.drawImage(bitmap, 0, 0, state.image.width, state.image.height);
}

function setBitmap(newBitmap) {
  bitmap?.close();
  bitmap = newBitmap;
  getElement("stage").dataset.image = bitmap ? state.image.key : "";
  drawImage();
}

const getImageQuery = ({ key, page, channel } = state.image) => ({ key, page, channel });

const loadBitmap = coalesceCalls(async (isSuperseded) => {
  const { image } = state;
  if (!image) return;
  const isLarge = Math.max(image.width, image.height) > PREVIEW_SIDE;
  try {
    for (const side of isLarge && !isSliding ? [PREVIEW_SIDE, FULL_SIDE] : [PREVIEW_SIDE]) {
      const newBitmap = await fetchBitmap("rendering", {
        ...getImageQuery(image),
        side,
        black: levels[0],
        white: levels[1],
      });
      if (image !== state.image) return;
      setBitmap(newBitmap);
      if (isSuperseded()) return;
    }
  } catch (error) {
    showError(error);
  }
});

function applyLevels(newLevels) {
  levels = newLevels;
  const isInteger = state.image.is_composite || !state.image.dtype.startsWith("float");
  const unit = state.image.is_composite ? "%" : "";
  sliders.forEach((slider, index) => {
    [slider.min, slider.max] = state.image.value_range;
    slider.value = levels[index];
    slider.nextElementSibling.value =
      formatNumber(isInteger ? Math.round(levels[index]) : levels[index]) + unit;
  });
  loadBitmap();
}

const getLevelsKey = ({ key, channel, dtype } = state.image) =>
  JSON.stringify([key, channel, dtype]);

function chooseLevels(newLevels) {
  if (!state.image || !newLevels) return;
  const otherEntries = readPreference("levels", []).filter(([key]) => key !== getLevelsKey());
  writePreference(
    "levels",
    [...otherEntries, [getLevelsKey(), newLevels]].slice(-MAX_REMEMBERED_LEVEL_COUNT),
  );
  applyLevels(newLevels);
}

function toggleContrastPanel() {
  const panel = getElement("contrast");
  panel.hidden = !panel.hidden;
  getElement("show-contrast").ariaExpanded = !panel.hidden;
}

for (const slider of sliders) {
  slider.oninput = slider.onchange = (event) => {
    isSliding = event.type === "input";
    chooseLevels(sliders.map(({ valueAsNumber }) => valueAsNumber));
  };
}
getElement("contrast-auto").onclick = async () =>
  state.image &&
  chooseLevels(await fetchJson("automatic-levels", getImageQuery()).catch(showError));
getElement("contrast-full").onclick = () => chooseLevels(state.image?.value_range);
getElement("show-contrast").onclick = toggleContrastPanel;

watchState(["image"], () => {
  if (state.image)
    applyLevels(
      new Map(readPreference("levels", [])).get(getLevelsKey()) ?? state.image.default_levels,
    );
  else setBitmap(null);
});
watchState(["camera"], drawImage);
registerShortcuts(VIEWER_MODES, [["C", "Display contrast", { c: toggleContrastPanel }]]);
