// The client's copy of one edit journal, and the replay of its edits.
//
// An edit is {add: stroke}, {hide: ids} or {show: ids}, with an id, a time, and the page and shape
// of the image. Its `history` is "undo" or "redo" if it reverts another edit.

import { sendJson } from "../core/api.js";
import { getPendingPayloads } from "../core/outbox.js";

const journals = new Map();

class Journal {
  savedEdits = [];
  isLoaded = false;
  #lastSync = Promise.resolve();

  constructor(layer, key) {
    Object.assign(this, { layer, key });
  }

  /** Send `edits` and receive the server's new edits. Calls run in order. */
  syncEdits(edits = []) {
    const sync = this.#lastSync.then(async () => {
      const body = {
        since: this.savedEdits.length,
        last_id: this.savedEdits.at(-1)?.id ?? null,
        edits,
      };
      const response = await sendJson("POST", `edits/${this.layer}`, { key: this.key }, body);
      this.savedEdits = this.savedEdits.slice(0, response.since).concat(response.edits);
      this.isLoaded = true;
    });
    this.#lastSync = sync.catch(() => {});
    return sync;
  }

  getPendingEdits() {
    const savedIds = new Set(this.savedEdits.map(({ id }) => id));
    const isPending = ({ layer, key, edit }) =>
      layer === this.layer && key === this.key && !savedIds.has(edit.id);
    return getPendingPayloads("edit")
      .filter(isPending)
      .map(({ edit }) => edit);
  }
}

/** Return the journal of a layer, "scribbles" or "exclusions". A null key means all images. */
export function getJournal(layer, key) {
  const id = `${layer} ${key}`;
  if (!journals.has(id)) journals.set(id, new Journal(layer, key));
  return journals.get(id);
}

export const invertEdit = ({ add, hide, show }) =>
  hide ? { show: hide } : { hide: show ?? [add.id] };

/** Return the visible strokes after `edits`, and the edits that undo and redo would revert. */
export function replayEdits(edits) {
  const strokes = new Map();
  const hiddenIds = new Set();
  const stacks = { undo: [], redo: [] };
  for (const edit of edits) {
    if (edit.add) strokes.set(edit.add.id, { ...edit.add, shape: edit.shape });
    edit.hide?.forEach((id) => hiddenIds.add(id));
    edit.show?.forEach((id) => hiddenIds.delete(id));
    if (edit.history) stacks[edit.history].pop();
    else stacks.redo.length = 0;
    stacks[edit.history === "undo" ? "redo" : "undo"].push(edit);
  }
  const visibleStrokes = [...strokes.values()].filter(({ id }) => !hiddenIds.has(id));
  return { strokes: visibleStrokes, undo: stacks.undo.at(-1), redo: stacks.redo.at(-1) };
}
