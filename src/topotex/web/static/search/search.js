// Searching by an image, a box in it, or an uploaded file.

import { fetchJson } from "../core/api.js";
import { clamp, createElement, createPathLabel, getElement, setMessage } from "../core/dom.js";
import { formatSentence } from "../core/format.js";
import { setBusy, showError } from "../core/notices.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";
import { positionElement, toImagePoint } from "../viewer/camera.js";
import { registerDrag } from "../viewer/gestures.js";
import { selectImage } from "../viewer/image.js";
import { createThumbnail } from "../viewer/thumbnails.js";

const MIN_DRAG_DISTANCE = 6; // CSS pixels. A shorter drag is a click.
const gallery = getElement("matches");
const status = getElement("search-status");
let box = null; // [left, top, width, height] in image pixels.
let abortController = new AbortController();
let lastSearch = null; // The arguments of `runSearch`.

function setBox(newBox) {
  box = newBox;
  getElement("box").hidden = !box;
  if (box) positionElement(getElement("box"), ...box);
}

function createMatchCard(match, rank) {
  const caption = createElement(
    "span",
    { className: "note" },
    `${rank + 1} · distance ${match.distance.toPrecision(2)}`,
  );
  const button = createElement(
    "button",
    { className: "card", onclick: () => selectImage(match.key) },
    createThumbnail(match),
    createPathLabel(match.name),
    caption,
  );
  return createElement("li", {}, button);
}

async function runSearch(query, options = {}) {
  lastSearch = [query, options];
  abortController.abort();
  const { signal } = (abortController = new AbortController());
  gallery.ariaBusy = true;
  setBusy("search", "Searching…");
  try {
    const { thumbnail, name, matches } = await fetchJson("search", query, { ...options, signal });
    getElement("query").querySelector("img").src = thumbnail;
    getElement("query-name").replaceChildren(createPathLabel(name));
    getElement("query-caption").textContent = query.box
      ? `Nearest to a box of ${query.box.slice(2).join(" × ")} in`
      : "Nearest to";
    getElement("query").hidden = false;
    gallery.replaceChildren(...matches.map(createMatchCard));
    setMessage(
      status,
      matches.length ? "" : "No indexed image is left in the directory. Update the index.",
    );
  } catch (error) {
    if (signal.aborted) return;
    getElement("query").hidden = true;
    gallery.replaceChildren();
    setMessage(status, formatSentence(error.message), "error");
  }
  getElement("search-panel").scrollTop = gallery.parentElement.scrollTop = 0;
  gallery.ariaBusy = false;
  setBusy("search");
}

function searchSelection() {
  if (state.project.index) runSearch({ ...state.selection, box });
}

function searchFile(file) {
  if (!file) return;
  setState({ mode: "search" });
  setBox(null);
  const limit = state.project.max_upload_bytes;
  if (file.size > limit)
    showError(new Error(`${file.name} exceeds the limit of ${limit / 1e6} MB.`));
  else runSearch({ name: file.name, page: state.selection?.page }, { method: "POST", body: file });
}

registerDrag("search", (firstEvent) => {
  const { width, height } = state.image;
  const [startX, startY] = toImagePoint(firstEvent);
  setBox(null);
  return {
    onMove(event) {
      if (
        Math.hypot(event.clientX - firstEvent.clientX, event.clientY - firstEvent.clientY) <
        MIN_DRAG_DISTANCE
      )
        return;
      const [x, y] = toImagePoint(event);
      const [left, right] = [Math.min(startX, x), Math.max(startX, x) + 1].map((value) =>
        clamp(value, 0, width),
      );
      const [top, bottom] = [Math.min(startY, y), Math.max(startY, y) + 1].map((value) =>
        clamp(value, 0, height),
      );
      setBox([left, top, right - left, bottom - top]);
    },
    onEnd: searchSelection,
    onCancel: () => setBox(null),
  };
});

getElement("choose-file").onclick = () => getElement("query-file").click();
getElement("query-file").onchange = ({ target }) => {
  searchFile(target.files[0]);
  target.value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  window.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") searchFile(event.dataTransfer.files[0]);
  });
}

setMessage(
  status,
  "Click an image in the list, or drag a box on the open one. The nearest textures appear here.",
);
watchState(["camera"], () => setBox(box));
watchState(["selection", "lastClick"], () => setBox(null));
watchState(["lastClick"], () => state.lastClick && state.mode === "search" && searchSelection());
watchSelector(
  ["project"],
  () => state.project.index?.id,
  (indexId) => {
    getElement("choose-file").disabled = !indexId;
    if (indexId && lastSearch) runSearch(...lastSearch);
  },
);
