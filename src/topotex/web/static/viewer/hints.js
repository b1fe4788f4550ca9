// The line under the image that suggests the next action.

import { getElement, setMessage } from "../core/dom.js";
import { formatSentence } from "../core/format.js";
import { findLabel, getActiveLabels } from "../core/label_sets.js";
import { state, watchState } from "../core/state.js";

function getFirstStrokeHint() {
  const paintedValues = new Set(state.strokes.scribbles.map(({ label }) => label));
  const labels = getActiveLabels();
  const name = findLabel(state.labelValue)?.name;
  if (!paintedValues.size)
    return [`Paint a short stroke inside one texture, to label it “${name}”.`, "prompt"];
  if (!paintedValues.has(state.labelValue))
    return [`Now paint “${name}” on a different texture.`, "prompt"];
  const nextIndex = labels.findIndex(({ value }) => !paintedValues.has(value));
  if (nextIndex < 0 || labels.filter(({ value }) => paintedValues.has(value)).length > 1)
    return [""];
  return [
    `Now select “${labels[nextIndex].name}” (key ${nextIndex + 1}), and paint on a different texture.`,
    "prompt",
  ];
}

function getSegmentHint() {
  const { overlay, project, mismatchedShape } = state;
  if (state.resultError) return [formatSentence(state.resultError), "error"];
  if (mismatchedShape && !state.strokes.scribbles.length) {
    return [
      `This file was ${mismatchedShape[1]} × ${mismatchedShape[0]} pixels when it was painted. Those strokes are kept, but not applied.`,
      "warning",
    ];
  }
  if (state.isExcluding)
    return [
      `Brush over or drag a rectangle around pixels to leave out of ${state.exclusionScope === "all" ? "every image" : "this image"}.`,
      "prompt",
    ];
  if (overlay === "superpixels")
    return ["Superpixels are small regions of similar pixels. Zoom in to see them."];
  if (overlay === "uncertainty" && state.pixelCounts)
    return ["Pink marks where the result is least certain. A stroke there helps most."];
  if (state.source === "model" && project.model) {
    if (!project.model.is_current)
      return ["This result does not include your latest changes. Retrain to update it.", "warning"];
    if (state.image.level)
      return ["The model's result at this pyramid level. Paint over errors, and retrain."];
    return ["The model's result, as in the table. Paint over errors, and retrain."];
  }
  if (!state.pixelCounts) return getFirstStrokeHint();
  if (project.model)
    return ["A preview from this image's strokes alone. The table uses the model's result."];
  return [
    "Paint over anything that is wrong. Scroll or pinch to zoom; hold H to hide the overlay.",
  ];
}

function getHint() {
  if (!state.image) return [""];
  if (state.mode === "segment") return getSegmentHint();
  if (state.mode === "shapes")
    return ["Move the pointer over the image. Click to pin the shapes, and again to release them."];
  if (!state.project.index)
    return ["Index the directory first, with the button in the panel.", "prompt"];
  return ["Drag a box around a texture to search for it, or click to search for the whole image."];
}

watchState(
  [
    "mode",
    "image",
    "project",
    "strokes",
    "pixelCounts",
    "labelValue",
    "labels",
    "overlay",
    "source",
    "resultError",
    "isExcluding",
    "exclusionScope",
    "mismatchedShape",
  ],
  () => {
    const [text, severity] = getHint();
    setMessage(getElement("hint"), text, severity);
    getElement("hint").title = text;
    getElement("retry-result").hidden = state.mode !== "segment" || !state.resultError;
  },
);
