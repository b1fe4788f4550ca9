// The Count view's controls, and the estimated fractions with their confidence intervals.

import { createElement, createSwatch, getElement, setMessage } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { formatCount, formatNumber, formatPercent, formatSentence } from "../core/format.js";
import { getActiveLabels, getLabel } from "../core/label_sets.js";
import { isJobRunning, sendCommand } from "../core/project.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { state, watchSelector, watchState } from "../core/state.js";
import {
  answerPoint,
  getAnswers,
  getCurrentIndex,
  isCountEditable,
  SKIPPED,
  undoAnswer,
} from "./answers.js";

const ADDITIONAL_POINT_COUNT = 100;
const LABEL_KEYS = [..."1234567890qwertyuiop"]; // In the order of the labels.

function createAnswerButton({ value, name, color }, index) {
  const shortcut = createElement("kbd", {}, LABEL_KEYS[index]?.toUpperCase() ?? "");
  return createElement(
    "button",
    { onclick: () => answerPoint(value) },
    shortcut,
    createSwatch(color),
    createElement("span", { className: "clipped" }, name),
  );
}

function createIntervalItem({ label: value, fraction, lower, upper }) {
  const { name, color } = getLabel(value);
  const interval = createElement(
    "div",
    { className: "interval" },
    createElement("i"),
    createElement("b"),
  );
  for (const [property, number] of Object.entries({ fraction, lower, upper }))
    interval.style.setProperty(`--${property}`, `${100 * number}%`);
  interval.style.setProperty("--color", color);
  const bounds = createElement("small", {}, `${formatPercent(lower)} to ${formatPercent(upper)}`);
  const output = createElement("output", {}, formatPercent(fraction));
  return createElement(
    "li",
    {},
    createSwatch(color),
    createElement("span", { className: "clipped" }, name),
    bounds,
    output,
    interval,
  );
}

function describeEstimate() {
  const { estimate, estimate_error: error } = state.pointCount ?? {};
  if (error) return [formatSentence(error), "warning"];
  if (!estimate) return ["The intervals appear after the first point."];
  if (!isCountEditable())
    return [
      "This count was sampled from earlier results. Its intervals still hold if the images and exclusions are the same.",
      "warning",
    ];
  const { accuracy, additional_point_count: additionalCount, half_width: halfWidth } = estimate;
  const precision = `±${formatNumber(100 * halfWidth)} percentage points`;
  const outlook = additionalCount
    ? `About ${formatCount(additionalCount, "more point")} would give ${precision}.`
    : `All intervals are within ${precision}.`;
  return [`The model's estimated accuracy is ${formatPercent(accuracy.fraction, 0)}. ${outlook}`];
}

function renderEstimate() {
  const estimate = state.pointCount?.estimate;
  getElement("estimates").replaceChildren(...(estimate?.labels ?? []).map(createIntervalItem));
  setMessage(getElement("estimate-note"), ...describeEstimate());
}

function getStartMessage() {
  const { pointCount, project } = state;
  if (!project.results)
    return ["Apply a model to all images first. Points are sampled from its results.", "warning"];
  if (!project.results.is_current)
    return ["The results are outdated. Update them in the Results view first.", "warning"];
  if (pointCount)
    return [
      "The results have changed since the last count, so they need new points. Its estimate and its points stay available until you start.",
      "warning",
    ];
  return [""];
}

function renderControls() {
  const { pointCount, project } = state;
  const isEditable = isCountEditable();
  const [index, totalCount] = pointCount ? [getCurrentIndex(), pointCount.answers.length] : [0, 0];
  const isComplete = isEditable && index === totalCount;
  getElement("count-start").hidden = isEditable;
  getElement("count-active").hidden = !isEditable || isComplete;
  getElement("count-complete").hidden = !isComplete;
  setMessage(getElement("count-start-message"), ...getStartMessage());
  getElement("start-count").disabled = getElement("extend-count").disabled =
    !project.results?.is_current || isJobRunning("count");
  Object.assign(getElement("count-progress"), { value: index, max: totalCount || 1 });
  getElement("count-status").textContent = totalCount
    ? `${index} of ${formatCount(totalCount, "point")} counted`
    : "No points counted";
  const lastAnswer = index ? getAnswers()[index - 1] : null;
  getElement("last-answer").textContent =
    lastAnswer === null
      ? ""
      : `Last: ${lastAnswer === SKIPPED ? "skipped" : getLabel(lastAnswer).name}`;
  getElement("undo-point").disabled = !isEditable || !index;
  configureDownload("points", totalCount && !state.outbox.length);
}

const skipPoint = () => answerPoint(SKIPPED);

getElement("count-form").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
  sendCommand("POST", "count", { point_count: getElement("point-count").valueAsNumber });
};
getElement("extend-count").textContent = `Count ${ADDITIONAL_POINT_COUNT} more points`;
getElement("extend-count").onclick = () =>
  sendCommand("POST", "count", {
    point_count: state.pointCount.answers.length + ADDITIONAL_POINT_COUNT,
  });
getElement("skip-point").onclick = skipPoint;
getElement("undo-point").onclick = undoAnswer;

watchSelector(["labels"], getActiveLabels, (labels) =>
  getElement("answers").replaceChildren(...labels.map(createAnswerButton)),
);
watchState(["pointCount", "labels"], renderEstimate);
watchState(["pointCount", "outbox", "project", "labels"], renderControls);
registerShortcuts(
  ["count"],
  [
    [
      "1…0 Q…P",
      "Label the point",
      Object.fromEntries(
        LABEL_KEYS.map((key, index) => [key, () => answerPoint(getActiveLabels()[index]?.value)]),
      ),
    ],
    ["S", "Skip the point", { s: skipPoint }],
    ["Backspace", "Undo", { backspace: undoAnswer, "ctrl+z": undoAnswer, arrowleft: undoAnswer }],
  ],
);
