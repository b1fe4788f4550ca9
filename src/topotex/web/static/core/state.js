// State shared between modules, which write it with `setState` and observe it with `watchState`.

export const state = {
  mode: "segment", // The active view.
  project: null, // The response of GET /api/project.
  isOnline: true, // False while the server is unreachable.
  outbox: [], // Operations that the server has not acknowledged.
  saveError: null, // Why the first operation in the outbox is being retried.
  labels: [], // Segmentation labels, including unacknowledged changes.
  classes: [], // Image classes, likewise.

  selection: null, // {key, page} of the selected image; a null page is the default one.
  lastClick: null, // A new {key} for each click in the image list.
  image: null, // Metadata of the selected image, once it is open.
  displayChannel: null, // A channel index, or null for the composite.
  camera: { scale: 1, x: 0, y: 0 }, // Stage position = image position * scale + (x, y).
  isSpacePressed: false,

  tool: "brush",
  brushDiameter: 9, // Image pixels.
  labelValue: 1,
  isExcluding: false, // Whether tools edit exclusions instead of scribbles.
  exclusionScope: "image", // Or "all".
  strokes: { scribbles: [], image: [], all: [] }, // Visible strokes of each layer.
  revision: null, // Identifies the saved strokes of all layers; null while an edit is pending.
  mismatchedShape: null, // [height, width] for which inapplicable strokes were painted.

  overlay: "fill",
  opacity: 0.4,
  connected: false,
  method: "extended",
  source: "strokes", // Or "model".
  pixelCounts: null, // By label value, in the displayed result.
  resultError: null,

  results: null, // The response of GET /api/results.
  quantity: "fraction", // Or "area": what the results table shows for each label.
  pointCount: null, // The response of GET /api/count.
  grouping: "classes", // Or "clusters": how the Classify view groups images.
  selectedKeys: [], // The images that are selected in the Classify view.
};

const subscriptions = [];

export function setState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) {
    if (keys.some((key) => changedKeys.includes(key))) listener();
  }
}

export const isDeepEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** Like `setState`, but skips values that are structurally equal to the current ones. */
export function setStateIfChanged(changes) {
  setState(
    Object.fromEntries(
      Object.entries(changes).filter(([key, value]) => !isDeepEqual(value, state[key])),
    ),
  );
}

/** Call `listener` now and whenever one of `keys` changes. */
export function watchState(keys, listener) {
  subscriptions.push({ keys, listener });
  listener();
}

/** Call `listener` with the value of `select` now and whenever a change of `keys` alters it. */
export function watchSelector(keys, select, listener) {
  let previous;
  watchState(keys, () => {
    const value = select();
    const serialized = JSON.stringify([value]);
    if (serialized === previous) return;
    previous = serialized;
    listener(value);
  });
}
