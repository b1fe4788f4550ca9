// The strokes of the open image in three layers: its scribbles, its exclusions, and the exclusions
// of all images. Undo and redo are derived from the journals, so they survive a reload.

import { getElement } from "../core/dom.js";
import { showError } from "../core/notices.js";
import { createTimestamp, enqueueOperation, registerOperation } from "../core/outbox.js";
import { onExternalChange } from "../core/project.js";
import { registerShortcuts } from "../core/shortcuts.js";
import {
  isDeepEqual,
  setState,
  setStateIfChanged,
  state,
  watchSelector,
  watchState,
} from "../core/state.js";
import { getImageIdentity } from "../viewer/image.js";
import { getJournal, invertEdit, replayEdits } from "./journal.js";

const LAYER_NAMES = ["scribbles", "image", "all"];
let layers = []; // For the open image: {name, journal, strokes, undo, redo}.

export const getActiveLayerName = () => (state.isExcluding ? state.exclusionScope : "scribbles");

const getLayerJournal = (name, { key }) =>
  getJournal(name === "scribbles" ? name : "exclusions", name === "all" ? null : key);

function readLayer(name, image) {
  const journal = getLayerJournal(name, image);
  const edits = [...journal.savedEdits, ...journal.getPendingEdits()].filter(
    ({ page }) => name !== "scribbles" || page === image.page,
  );
  const isApplicable = ({ shape }) =>
    name === "all" || isDeepEqual(shape, [image.height, image.width]);
  const mismatchedStrokes = replayEdits(edits.filter((edit) => !isApplicable(edit))).strokes;
  return {
    name,
    journal,
    ...replayEdits(edits.filter(isApplicable)),
    mismatchedShape: mismatchedStrokes[0]?.shape,
  };
}

const getStrokeIds = (strokes) => LAYER_NAMES.map((name) => strokes[name].map(({ id }) => id));

function publishStrokes() {
  layers = state.image ? LAYER_NAMES.map((name) => readLayer(name, state.image)) : [];
  const strokes = Object.fromEntries(
    LAYER_NAMES.map((name, index) => [name, layers[index]?.strokes ?? []]),
  );
  const isSaved =
    layers.length &&
    layers.every(({ journal }) => journal.isLoaded && !journal.getPendingEdits().length);
  setStateIfChanged({
    mismatchedShape: layers.find(({ mismatchedShape }) => mismatchedShape)?.mismatchedShape ?? null,
  });
  setState({
    strokes: isDeepEqual(getStrokeIds(strokes), getStrokeIds(state.strokes))
      ? state.strokes
      : strokes,
    revision: isSaved ? layers.map(({ journal }) => journal.savedEdits.length).join() : null,
  });
  for (const action of ["undo", "redo"])
    getElement(action).disabled = !layers.some((layer) => layer[action]);
}

/** Append `change` to a layer of `image`. */
export function commitEdit(layerName, image, change) {
  const { layer, key } = getLayerJournal(layerName, image);
  const edit = {
    id: crypto.randomUUID(),
    time: createTimestamp(),
    page: image.page,
    shape: [image.height, image.width],
    ...change,
  };
  enqueueOperation("edit", { layer, key, edit });
}

/** Revert the most recent edit of any layer. `action` is "undo" or "redo". */
function revertEdit(action) {
  const [layer] = layers
    .filter((candidate) => candidate[action])
    .sort((a, b) => (b[action].time ?? 0) - (a[action].time ?? 0));
  if (layer) commitEdit(layer.name, state.image, { ...invertEdit(layer[action]), history: action });
}

export async function pullStrokes() {
  await Promise.all(layers.map(({ journal }) => journal.syncEdits())).catch(showError);
  publishStrokes();
}

const undoEdit = () => revertEdit("undo");
const redoEdit = () => revertEdit("redo");

getElement("undo").onclick = undoEdit;
getElement("redo").onclick = redoEdit;
getElement("clear").onclick = () => {
  commitEdit(getActiveLayerName(), state.image, {
    hide: state.strokes[getActiveLayerName()].map(({ id }) => id),
  });
};

registerOperation("edit", ({ layer, key, edit }) => getJournal(layer, key).syncEdits([edit]));
watchState(["image", "outbox"], publishStrokes);
watchSelector(
  ["image", "isOnline", "project"],
  () => [getImageIdentity(), state.isOnline, state.project.scribbled],
  pullStrokes,
);
watchState(
  ["strokes", "isExcluding", "exclusionScope"],
  () => (getElement("clear").disabled = !state.strokes[getActiveLayerName()].length),
);
onExternalChange(pullStrokes);
registerShortcuts(
  ["segment"],
  [
    ["Ctrl+Z", "Undo", { "ctrl+z": undoEdit }],
    ["Ctrl+Y", "Redo", { "ctrl+y": redoEdit, "ctrl+shift+z": redoEdit }],
  ],
);
