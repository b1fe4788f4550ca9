// The point count: loading it, and recording, skipping and undoing answers.

import { coalesceCalls, fetchJson, sendJson } from "../core/api.js";
import { getElement } from "../core/dom.js";
import { showError } from "../core/notices.js";
import { enqueueOperation, getPendingPayloads, registerOperation } from "../core/outbox.js";
import { setState, state, watchSelector } from "../core/state.js";

export const SKIPPED = 0;
let acknowledgedCount = 0;

/** Return the label value of each point, null where there is none, including unsaved answers. */
export function getAnswers() {
  const answers = [...state.pointCount.answers];
  for (const { id, index, value } of getPendingPayloads("point")) {
    if (id === state.pointCount.id) answers[index] = value;
  }
  return answers;
}

/** Return the index of the first unanswered point, or the number of points if there is none. */
export function getCurrentIndex() {
  const index = getAnswers().indexOf(null);
  return index < 0 ? state.pointCount.answers.length : index;
}

export const isCountEditable = () => Boolean(state.pointCount?.is_current);

export function answerPoint(value) {
  if (!isCountEditable() || value === undefined) return;
  const index = getCurrentIndex();
  // A key pressed before the point is on screen is not an observation.
  if (getElement("point").dataset.index !== String(index)) return;
  enqueueOperation("point", { id: state.pointCount.id, index, value });
}

export function undoAnswer() {
  const index = isCountEditable() ? getCurrentIndex() - 1 : -1;
  if (index >= 0) enqueueOperation("point", { id: state.pointCount.id, index, value: null });
}

const loadPointCount = coalesceCalls(async () => {
  if (state.mode !== "count" && !(state.mode === "results" && state.results)) return;
  const countBefore = acknowledgedCount;
  const pointCount = await fetchJson("count").catch(showError);
  // An answer that was acknowledged meanwhile came with a newer state.
  if (pointCount !== undefined && countBefore === acknowledgedCount) setState({ pointCount });
});

registerOperation("point", async (answer) => {
  const pointCount = await sendJson("POST", "count/answers", {}, answer);
  acknowledgedCount++;
  setState({ pointCount });
});
watchSelector(
  ["project", "mode", "results"],
  () => [state.project.count_revision, state.project.results, state.results?.id, state.mode],
  loadPointCount,
);
