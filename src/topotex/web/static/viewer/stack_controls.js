// The page and channel controls.

import { clamp, createElement, getElement } from "../core/dom.js";
import { sendCommand } from "../core/project.js";
import { setState, state, watchSelector } from "../core/state.js";
import { selectImage } from "./image.js";

const pageSlider = getElement("page");
const pageCheckbox = getElement("analyze-page");
const channelSelect = getElement("channel");
const channelCheckbox = getElement("analyze-channel");

function updateSetting(name, value) {
  if (value !== state.project.settings[name])
    sendCommand("PATCH", "settings", {}, { [name]: value });
}

/** Move `step` pages through the open stack. */
export function stepPage(step) {
  const { key, page, page_count: pageCount } = state.image;
  selectImage(key, clamp((state.selection.page ?? page) + step, 0, pageCount - 1));
}

function applyChannelControls() {
  const channel = channelSelect.value === "" ? null : Number(channelSelect.value);
  setState({ displayChannel: channel });
  const selector = state.image?.channels[channel]?.selector ?? null;
  updateSetting("channel", channelCheckbox.checked ? selector : null);
}

// A control stays visible while its setting is in effect, so that the setting can be reset.
function renderPageControl() {
  const { image, selection } = state;
  const analyzedPage = state.project.settings.page;
  getElement("page-control").hidden = !(image?.page_count > 1) && analyzedPage === null;
  pageSlider.parentElement.hidden = !image;
  pageCheckbox.checked = analyzedPage !== null;
  pageCheckbox.nextSibling.textContent = `Analyze only page ${analyzedPage ?? image?.page}`;
  if (!image) return;
  pageSlider.max = image.page_count - 1;
  pageSlider.value = selection.page ?? image.page;
  pageSlider.nextElementSibling.value = `${image.page} of 0–${image.page_count - 1}`;
}

function renderChannelControl() {
  const { image } = state;
  const analyzedChannel = state.project.settings.channel;
  const channelNames = (image?.channels ?? []).map(({ name }) => name);
  getElement("channel-control").hidden = channelNames.length < 2 && analyzedChannel === null;
  const options = channelNames.map((name, index) =>
    createElement("option", { value: index }, name),
  );
  channelSelect.replaceChildren(createElement("option", { value: "" }, "All channels"), ...options);
  channelSelect.value = image?.channel ?? "";
  channelCheckbox.checked = analyzedChannel !== null;
  channelCheckbox.parentElement.hidden = channelSelect.value === "" && analyzedChannel === null;
}

pageSlider.oninput = () => selectImage(state.image.key, pageSlider.valueAsNumber);
pageCheckbox.onchange = () => updateSetting("page", pageCheckbox.checked ? state.image.page : null);
channelSelect.onchange = channelCheckbox.onchange = applyChannelControls;

watchSelector(
  ["image", "project"],
  () => [state.image, state.project.settings],
  () => {
    renderPageControl();
    renderChannelControl();
  },
);
