// The virtualized list of images: only the visible rows are fetched and rendered.

import { coalesceCalls, fetchJson } from "../core/api.js";
import { createElement, createPathLabel, getElement } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { showError } from "../core/notices.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";
import { VIEWER_MODES } from "./camera.js";
import { selectImage, showPlaceholder } from "./image.js";
import { stepPage } from "./stack_controls.js";
import { createThumbnail, removeWithThumbnail } from "./thumbnails.js";

const MAX_CONTENT_HEIGHT = 8e6; // CSS pixels. Browsers limit heights; beyond it scrolling is scaled.
const OVERSCAN_ROW_COUNT = 3;
const SCAN_POLL_MS = 100;
const viewport = getElement("image-list");
const content = viewport.firstElementChild;
const rows = new Map(); // By key and version.
let totalCount = 0;
let shouldRevealSelection = true;
let pollTimer;

const getFilters = () => ({
  contains: getElement("filter").value.trim(),
  scribbled: getElement("only-scribbled").checked,
});
const getRowHeight = () => parseFloat(getComputedStyle(viewport).getPropertyValue("--row-height"));

function getScrollScale() {
  const fullHeight = totalCount * getRowHeight();
  return Math.max(
    (fullHeight - viewport.clientHeight) / (MAX_CONTENT_HEIGHT - viewport.clientHeight),
    1,
  );
}

function createRow(image) {
  function onclick() {
    if (image.key !== state.selection?.key) selectImage(image.key);
    setState({ lastClick: { key: image.key } });
  }
  const row = createElement(
    "button",
    { className: "thumbnail", onclick },
    createThumbnail(image),
    createPathLabel(image.name),
  );
  row.dataset.key = image.key;
  return row;
}

function updateRowStates() {
  const scribbledKeys = new Set(state.project.scribbled);
  for (const row of rows.values()) {
    row.ariaCurrent = row.dataset.key === state.selection?.key;
    row.classList.toggle("scribbled", scribbledKeys.has(row.dataset.key));
  }
}

function renderRows(images, start) {
  const imagesById = new Map(images.map((image) => [`${image.key} ${image.version}`, image]));
  for (const [id, row] of rows) {
    if (imagesById.has(id)) continue;
    removeWithThumbnail(row);
    rows.delete(id);
  }
  const rowHeight = getRowHeight();
  const scrollOffset = viewport.scrollTop * (getScrollScale() - 1);
  [...imagesById].forEach(([id, image], index) => {
    if (!rows.has(id))
      rows.set(id, content.insertBefore(createRow(image), content.children[index] ?? null));
    rows.get(id).style.top = `${(start + index) * rowHeight - scrollOffset}px`;
  });
  updateRowStates();
}

function renderCount({ is_scanning: isScanning, external_link_count: linkCount }) {
  const isFiltered = Object.values(getFilters()).some(Boolean);
  const omitted = linkCount
    ? `; ${formatCount(linkCount, "link")} out of the directory omitted`
    : "";
  getElement("image-count").textContent =
    formatCount(totalCount, "image") +
    (isFiltered ? " found" : "") +
    (isScanning ? " so far…" : omitted);
  if (!totalCount && !isScanning && !isFiltered) {
    showPlaceholder(
      "There are no images in this directory",
      "Put image files in it or in its subdirectories, and return to this tab.",
    );
  }
}

function scrollToRow(index) {
  const top = (index * getRowHeight()) / getScrollScale();
  const bottomAlignedTop = top + (getRowHeight() - viewport.clientHeight) / getScrollScale();
  viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, bottomAlignedTop));
}

const refreshList = coalesceCalls(async () => {
  clearTimeout(pollTimer);
  const start = Math.max(
    Math.floor((viewport.scrollTop * getScrollScale()) / getRowHeight()) - OVERSCAN_ROW_COUNT,
    0,
  );
  const count = Math.ceil(viewport.clientHeight / getRowHeight()) + 2 * OVERSCAN_ROW_COUNT;
  const find = shouldRevealSelection ? state.selection?.key : undefined;
  const listing = await fetchJson("images", { ...getFilters(), start, count, find }).catch(
    showError,
  );
  if (!listing) return;
  totalCount = listing.total_count;
  content.style.height = `${Math.min(totalCount * getRowHeight(), MAX_CONTENT_HEIGHT)}px`;
  renderRows(listing.images, start);
  renderCount(listing);
  if (
    find &&
    find === state.selection.key &&
    viewport.clientHeight &&
    (listing.index !== null || !listing.is_scanning)
  ) {
    shouldRevealSelection = false;
    if (listing.index !== null) scrollToRow(listing.index);
  }
  if (!state.selection && listing.images.length) selectImage(listing.images[0].key);
  if (listing.is_scanning) pollTimer = setTimeout(refreshList, SCAN_POLL_MS);
});

let pendingStep = 0;
const applyPendingStep = coalesceCalls(async () => {
  const step = pendingStep;
  pendingStep = 0;
  const neighbor = await fetchJson("images/neighbor", {
    ...getFilters(),
    key: state.selection?.key,
    step,
  }).catch(showError);
  if (neighbor && neighbor.key !== state.selection?.key) selectImage(neighbor.key);
});

function stepImage(step) {
  pendingStep += step;
  applyPendingStep();
}

const stepPageOrImage = (step) => (state.image?.page_count > 1 ? stepPage(step) : stepImage(step));

getElement("filter").oninput = getElement("only-scribbled").onchange = () => {
  viewport.scrollTop = 0;
  shouldRevealSelection = true;
  refreshList();
};
viewport.addEventListener("scroll", refreshList);
new ResizeObserver(refreshList).observe(viewport);
watchSelector(
  ["project"],
  () => [state.project.directory_revision, state.project.scribbled, state.project.settings],
  refreshList,
);
watchState(["selection", "mode"], () => {
  shouldRevealSelection = true;
  updateRowStates();
  refreshList();
});
registerShortcuts(VIEWER_MODES, [
  ["↑ ↓", "Previous, next image", { arrowup: () => stepImage(-1), arrowdown: () => stepImage(1) }],
  [
    "← →",
    "Previous, next page or image",
    { arrowleft: () => stepPageOrImage(-1), arrowright: () => stepPageOrImage(1) },
  ],
]);
