// Opens the selected image, and reopens it when its file or the read settings change.

import { coalesceCalls, fetchJson } from "../core/api.js";
import { createPathLabel, getElement } from "../core/dom.js";
import { formatSentence } from "../core/format.js";
import { setBusy } from "../core/notices.js";
import { setState, setStateIfChanged, state, watchSelector, watchState } from "../core/state.js";

/** Cover the stage with a message. Without arguments, remove it. */
export function showPlaceholder(title = "", text = "") {
  const placeholder = getElement("placeholder");
  placeholder.hidden = !title;
  placeholder.querySelector("h2").textContent = title;
  placeholder.querySelector("p").textContent = text;
}

export function selectImage(key, page = null) {
  setStateIfChanged({ selection: { key, page } });
}

/** Return a value that changes when the open image's pixels do. */
export const getImageIdentity = () =>
  state.image && [state.image.key, state.image.page, state.image.version];

export const reloadImage = coalesceCalls(async (isSuperseded) => {
  const { selection, displayChannel } = state;
  if (!selection) return;
  if (!state.image) setBusy("image", "Opening the image…");
  try {
    const image = await fetchJson("image", { ...selection, channel: displayChannel });
    if (isSuperseded()) return;
    showPlaceholder();
    setStateIfChanged({ image });
  } catch (error) {
    // Without a connection the open image stays, so that the user can continue to paint.
    if (isSuperseded() || (error.isDisconnected && state.image)) return;
    setState({ image: null });
    showPlaceholder("This image cannot be opened", formatSentence(error.message));
  } finally {
    setBusy("image");
  }
});

function formatMetadata({ width, height, channels, dtype, level }) {
  const depth = dtype.replace(/^u?int(\d+)/, "$1-bit");
  const color = channels.length === 1 ? "gray" : `× ${channels.length} channels`;
  return `${level ? `Pyramid level ${level} · ` : ""}${width} × ${height} · ${depth} ${color}`;
}

watchState(["selection"], () => {
  if (state.selection?.key !== state.image?.key) setState({ image: null });
  showPlaceholder();
});
watchSelector(
  ["selection", "displayChannel", "project", "isOnline"],
  () => [
    state.selection,
    state.displayChannel,
    state.project.settings,
    state.project.directory_revision,
    state.isOnline,
  ],
  reloadImage,
);
watchState(["image"], () => {
  getElement("image-name").replaceChildren(state.image ? createPathLabel(state.image.name) : "");
  getElement("image-metadata").textContent = state.image ? formatMetadata(state.image) : "";
});
