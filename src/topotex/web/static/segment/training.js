// Training a model from the scribbled images, its held-out recall, and starting the batch.

import { fetchJson } from "../core/api.js";
import { createElement, createSwatch, getElement, setMessage } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { formatCount, formatPercent } from "../core/format.js";
import { getLabel } from "../core/label_sets.js";
import { showError } from "../core/notices.js";
import { isJobRunning, sendCommand } from "../core/project.js";
import { setState, state, watchState } from "../core/state.js";
import { selectImage } from "../viewer/image.js";

const LOW_RECALL = 0.8; // Below this, a label is highlighted as needing more strokes.

function getModelStatus({ scribbled, model, backbone: backboneName, count_revision: hasCount }) {
  const images = formatCount(scribbled.length, "image");
  const backbone = backboneName ? ` Backbone: ${backboneName}.` : "";
  if (model?.is_current) return [`The model is trained on the strokes of ${images}.${backbone}`];
  const count = hasCount ? " New results will need a new point count." : "";
  if (model)
    return [`The strokes, exclusions or images have changed since training.${count}`, "warning"];
  if (scribbled.length)
    return [`A model learns from the strokes on ${images}, and segments all images.${backbone}`];
  return [
    `Paint on an image or two. A model then learns from the strokes, and segments all images.${backbone}`,
  ];
}

function createRecallItem({ value, recall }) {
  const { name, color } = getLabel(value);
  const output = createElement("output", {
    title: recall === null ? "Too few strokes to hold one out" : "",
  });
  setMessage(
    output,
    recall === null ? "–" : formatPercent(recall, 0),
    recall !== null && recall < LOW_RECALL ? "warning" : "",
  );
  return createElement(
    "li",
    {},
    createSwatch(color),
    createElement("span", { className: "clipped" }, name),
    output,
  );
}

function renderTrainingPanel() {
  const { scribbled, model, results } = state.project;
  const isBlocked = isJobRunning("segment") || !scribbled.length || state.outbox.length > 0;
  setMessage(getElement("model-status"), ...getModelStatus(state.project));
  getElement("recall").hidden = !model?.is_current || !model.recalls.length;
  getElement("recall")
    .querySelector("ul")
    .replaceChildren(...(model?.recalls ?? []).map(createRecallItem));
  getElement("train").textContent = model ? "Retrain" : "Train";
  getElement("train").disabled = isBlocked || Boolean(model?.is_current);
  getElement("preview").disabled = !model;
  getElement("apply").textContent = model?.is_current
    ? "Apply to all images"
    : "Train and apply to all images";
  getElement("apply").disabled = isBlocked;
  getElement("apply").hidden = Boolean(results?.is_current);
  getElement("open-results").hidden = !results?.is_current;
  configureDownload("model", model?.is_current);
}

getElement("train").onclick = () => sendCommand("POST", "train");
getElement("apply").onclick = () => sendCommand("POST", "apply");
getElement("preview").onclick = async () => {
  const next = await fetchJson("images/unscribbled", { after: state.selection?.key }).catch(
    showError,
  );
  if (next) selectImage(next.key);
  setState({ source: "model", overlay: "fill" });
};

watchState(["project", "labels", "outbox"], renderTrainingPanel);
