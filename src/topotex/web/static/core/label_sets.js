// The two sets of named values, `state.labels` and `state.classes`, and changes to them.

import { sendJson } from "./api.js";
import { enqueueOperation, getPendingPayloads, registerOperation } from "./outbox.js";
import { refreshProject } from "./project.js";
import { setStateIfChanged, state, watchState } from "./state.js";

export const MAX_NAME_LENGTH = 100;
const SET_NAMES = ["labels", "classes"];

/** Return the entries of a set that have not been removed. */
export const getActiveLabels = (setName = "labels") =>
  state[setName].filter((label) => !label.removed);

export const findLabel = (value, setName = "labels") =>
  state[setName].find((label) => label.value === value);

/** Like `findLabel`, with a default for a value that only stored results have. */
export const getLabel = (value) =>
  findLabel(value) ?? { value, name: `Label ${value}`, color: "#9ea6b4" };

/** Change the `name`, `color` or `removed` flag of an entry. */
export function updateLabel(setName, value, changes) {
  enqueueOperation("label", { setName, value, changes });
}

/** Add an entry with a value that has never been used, and return that value. */
export function addLabel(setName) {
  const label = state.project[setName].unused.find(({ value }) => !findLabel(value, setName));
  if (label) updateLabel(setName, label.value, {});
  return label?.value;
}

function applyPendingChanges(setName) {
  const { stored, unused } = state.project[setName];
  const labels = new Map(stored.map((label) => [label.value, label]));
  for (const { value, changes } of getPendingPayloads("label").filter(
    (payload) => payload.setName === setName,
  )) {
    const label = labels.get(value) ?? unused.find((candidate) => candidate.value === value);
    if (label) labels.set(value, { ...label, ...changes, isUnsaved: true });
  }
  return [...labels.values()];
}

registerOperation("label", async ({ setName, value, changes }) => {
  await sendJson("PATCH", `label-sets/${setName}/${value}`, {}, changes);
  await refreshProject();
});
watchState(["project", "outbox"], () => {
  setStateIfChanged(
    Object.fromEntries(SET_NAMES.map((setName) => [setName, applyPendingChanges(setName)])),
  );
});
