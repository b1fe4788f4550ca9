// The scale bar, the pixel size and its dialog, and the marker over a masked data bar.

import { sendJson } from "../core/api.js";
import { getElement } from "../core/dom.js";
import { formatCount, formatLength, formatSentence } from "../core/format.js";
import { refreshProject } from "../core/project.js";
import { state, watchState } from "../core/state.js";
import { positionElement } from "./camera.js";

const MAX_BAR_WIDTH = 130; // CSS pixels.
const dialog = getElement("pixel-size-dialog");
const input = getElement("pixel-size-input");

/** Return the largest of 1, 2 or 5 times a power of ten that does not exceed `maximum`. */
function roundLengthDown(maximum) {
  const magnitude = 10 ** Math.floor(Math.log10(maximum));
  return (
    [5, 2, 1].map((factor) => factor * magnitude).find((length) => length <= maximum) ?? magnitude
  );
}

function drawScaleBar() {
  const { image, camera } = state;
  const bar = getElement("scale-bar");
  bar.hidden = !image;
  if (!image) return;
  // The bar is horizontal, and pixel_size is the geometric mean of a pixel's width and height.
  const pixelWidth = image.pixel_size ? image.pixel_size / Math.sqrt(image.pixel_aspect) : 1;
  const lengthPerScreenPixel = pixelWidth / camera.scale;
  const length = roundLengthDown(MAX_BAR_WIDTH * lengthPerScreenPixel);
  bar.querySelector("i").style.width = `${length / lengthPerScreenPixel}px`;
  bar.querySelector("span").textContent = image.pixel_size ? formatLength(length) : `${length} px`;
}

function formatPixelSize({ pixel_size: size, pixel_aspect: aspect }) {
  if (!size) return "Set the pixel size";
  const sides = [size / Math.sqrt(aspect), size * Math.sqrt(aspect)].map(formatLength);
  return `${[...new Set(sides)].join(" × ")} per pixel`;
}

function drawDataBarMarker() {
  const marker = getElement("data-bar");
  const rowCount = state.image?.data_bar_row_count;
  marker.hidden = !rowCount;
  if (!rowCount) return;
  marker.firstElementChild.textContent = `Data bar: ${formatCount(rowCount, "row")} excluded`;
  positionElement(marker, 0, state.image.height - rowCount, state.image.width, rowCount);
}

getElement("pixel-size").onclick = () => {
  const { pixel_size: pixelSize } = state.project.settings;
  input.value = pixelSize ? `${pixelSize} µm` : "";
  getElement("pixel-size-error").textContent = "";
  dialog.showModal();
};
getElement("pixel-size-cancel").onclick = () => dialog.close();
dialog.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await sendJson("PATCH", "settings", {}, { pixel_size: input.value.trim() || null });
    dialog.close();
    refreshProject();
  } catch (error) {
    getElement("pixel-size-error").textContent = formatSentence(error.message);
  }
};

watchState(["image", "camera"], drawScaleBar);
watchState(["image", "camera"], drawDataBarMarker);
watchState(["image"], () => {
  getElement("pixel-size").hidden = !state.image;
  getElement("pixel-size").textContent = formatPixelSize(state.image ?? {});
});
