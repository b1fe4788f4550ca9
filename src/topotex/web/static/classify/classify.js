// The Classify view: classes, the assignment of examples, and the predictions and clusters.

import { coalesceCalls, fetchJson, sendJson } from "../core/api.js";
import { getElement, setMessage } from "../core/dom.js";
import { configureDownload } from "../core/downloads.js";
import { formatCount, formatSentence } from "../core/format.js";
import { LabelList } from "../core/label_list.js";
import { addLabel, findLabel, getActiveLabels } from "../core/label_sets.js";
import { enqueueOperation, registerOperation } from "../core/outbox.js";
import { refreshProject } from "../core/project.js";
import { createDigitActions, registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchSelector, watchState } from "../core/state.js";
import { renderGroups } from "./gallery.js";

const CLUSTER_EXAMPLE_COUNT = 3; // The most typical images of a cluster that start a class.
const list = new LabelList(getElement("classes"), "classes", assignSelection);
let displayedGrouping = null;
let response = null; // Of GET /api/classification or /api/clusters.

const getExampleCount = (value) => state.project.example_counts[value] ?? 0;

function assignImages(keys, value) {
  if (keys.length && value !== undefined) enqueueOperation("assignment", { keys, value });
}

/** Make the selected images examples of the class `value`, or of none if it is null. */
function assignSelection(value) {
  assignImages(state.selectedKeys, value);
  setState({ selectedKeys: [] });
}

function createClass() {
  const value = addLabel("classes");
  assignSelection(value);
  list.startRenaming(value);
}

function createClassFromCluster(images) {
  const hasPendingExamples = (value) =>
    state.outbox.some(({ type, payload }) => type === "assignment" && payload.value === value);
  const value =
    getActiveLabels("classes").find(
      (label) => !getExampleCount(label.value) && !hasPendingExamples(label.value),
    )?.value ?? addLabel("classes");
  assignImages(
    images.slice(0, CLUSTER_EXAMPLE_COUNT).map(({ key }) => key),
    value,
  );
  list.startRenaming(value);
}

function describeGroup({ kind, value, images }, index) {
  const id = `${kind} ${value}`;
  if (kind === "class") return { id, ...findLabel(value, "classes"), images };
  if (kind !== "cluster")
    return { id, name: kind === "unknown" ? "Unlike any class" : "Not classified yet", images };
  const action = images[0].is_example
    ? null
    : { text: "Make it a class", run: () => createClassFromCluster(images) };
  return { id, name: `Cluster ${index + 1}`, images, action };
}

function getGalleryHint() {
  if (!state.project.descriptors)
    return ["Describe the images first, with the button in the panel.", "prompt"];
  if (response?.error) return [formatSentence(response.error), "error"];
  if (state.selectedKeys.length)
    return [
      `${formatCount(state.selectedKeys.length, "image")} selected. Click a class or press its key.`,
      "prompt",
    ];
  if (state.grouping === "clusters") return ["Similar images are grouped, the most typical first."];
  if (!response?.is_trained)
    return [
      "Select a few images of each class and assign them, or start from the clusters.",
      "prompt",
    ];
  return ["The least confident images come first. Select any that are wrong, and assign them."];
}

function renderPanel() {
  list.render(getActiveLabels("classes"), ({ value }) => ({
    text: String(getExampleCount(value)),
    title: "Examples",
  }));
  setMessage(getElement("classify-hint"), ...getGalleryHint());
  getElement("groups").hidden = !state.project.descriptors;
  getElement("classify-empty").hidden = Boolean(state.project.descriptors);
  getElement("unassign").disabled = !state.selectedKeys.length;
  getElement("cluster-count-control").hidden = state.grouping !== "clusters";
  const trainedClassCount = getActiveLabels("classes").filter(({ value }) =>
    getExampleCount(value),
  ).length;
  const isAvailable =
    state.project.descriptors?.is_current && trainedClassCount > 1 && !state.outbox.length;
  for (const path of ["classifier", "classification"]) configureDownload(path, isAvailable);
}

const renderResponse = () => renderGroups((response?.groups ?? []).map(describeGroup));

const loadGroups = coalesceCalls(async (isSuperseded) => {
  if (state.mode !== "classify") return;
  getElement("groups").ariaBusy = true;
  const request = () =>
    state.grouping === "clusters"
      ? fetchJson("clusters", { count: getElement("cluster-count").valueAsNumber || null })
      : fetchJson("classification");
  const newResponse = state.project.descriptors
    ? await request().catch(({ message }) => ({ error: message }))
    : null;
  if (isSuperseded()) return;
  response = newResponse;
  getElement("groups").ariaBusy = false;
  renderResponse();
  if (displayedGrouping !== state.grouping) getElement("groups").scrollTop = 0;
  displayedGrouping = state.grouping;
  renderPanel();
});

getElement("add-class").onclick = createClass;
getElement("unassign").onclick = () => assignSelection(null);
getElement("cluster-count").onchange = loadGroups;

registerOperation("assignment", async (assignment) => {
  await sendJson("POST", "assignments", {}, assignment);
  await refreshProject();
});
watchSelector(
  ["project", "mode", "grouping", "isOnline"],
  () => [
    state.project.descriptors?.id,
    state.project.assignment_revision,
    state.project.example_counts,
    state.mode,
    state.grouping,
    state.isOnline,
  ],
  loadGroups,
);
watchSelector(
  ["classes"],
  () => state.classes.map(({ name, color }) => [name, color]),
  renderResponse,
);
watchState(["classes", "project", "selectedKeys", "grouping", "outbox"], renderPanel);
registerShortcuts(
  ["classify"],
  [
    [
      "1…9",
      "Assign to a class",
      createDigitActions((index) => assignSelection(getActiveLabels("classes")[index]?.value)),
    ],
    ["N", "Add a class", { n: createClass }],
    [
      "Backspace",
      "Unassign",
      { backspace: () => assignSelection(null), delete: () => assignSelection(null) },
    ],
  ],
);
