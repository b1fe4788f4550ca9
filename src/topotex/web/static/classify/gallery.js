// The Classify view's gallery: images in groups, and their selection by pointer and keyboard.

import { createElement, createPathLabel, createSwatch, getElement } from "../core/dom.js";
import { formatCount, formatPercent } from "../core/format.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchState } from "../core/state.js";
import { selectImage } from "../viewer/image.js";
import { createThumbnail } from "../viewer/thumbnails.js";

const PAGE_SIZE = 48; // Cards that a group shows at first, and that "Show more" adds.
const container = getElement("groups");
const visibleCounts = new Map(); // By group id.
let anchorKey = null; // Where a range selection starts.

const getCards = () => [...container.querySelectorAll(".card")];

function selectCard(key, { shiftKey = false, isToggle = false } = {}) {
  const keys = getCards().map((card) => card.dataset.key);
  let selectedKeys = [key];
  if (shiftKey && keys.includes(anchorKey)) {
    const [start, end] = [keys.indexOf(anchorKey), keys.indexOf(key)].sort((a, b) => a - b);
    selectedKeys = [...new Set([...state.selectedKeys, ...keys.slice(start, end + 1)])];
  } else if (isToggle) {
    selectedKeys = [...new Set(state.selectedKeys).symmetricDifference(new Set([key]))];
  }
  anchorKey = key;
  setState({ selectedKeys });
}

function openImage(key) {
  selectImage(key);
  setState({ mode: "search" });
}

function createCaption({ is_example: isExample, confidence }) {
  if (isExample) return createElement("span", { className: "example" }, "Example");
  return confidence == null
    ? ""
    : createElement("span", { className: "note" }, `confidence ${formatPercent(confidence, 0)}`);
}

function createCard(image) {
  const { key } = image;
  const onclick = ({ shiftKey }) => selectCard(key, { shiftKey, isToggle: true });
  const card = createElement(
    "button",
    { className: "card", onclick, ondblclick: () => openImage(key) },
    createThumbnail(image),
    createPathLabel(image.name),
    createCaption(image),
  );
  card.dataset.key = key;
  return createElement("li", {}, card);
}

function createGroup({ id, name, color, images, action }) {
  const list = createElement("ol", { className: "gallery" });
  const moreButton = createElement("button", {
    className: "more",
    onclick: () => showImages(list.children.length + PAGE_SIZE),
  });
  function showImages(count) {
    visibleCounts.set(id, count);
    list.append(...images.slice(list.children.length, count).map(createCard));
    moreButton.hidden = count >= images.length;
    moreButton.textContent = `Show more (${images.length - count} left)`;
    renderSelection();
  }
  showImages(visibleCounts.get(id) ?? PAGE_SIZE);
  const title = createElement("span", { className: "clipped" }, name);
  const actionButton = action ? createElement("button", { onclick: action.run }, action.text) : "";
  const heading = createElement(
    "h2",
    {},
    color ? createSwatch(color) : "",
    title,
    createElement("span", { className: "note" }, formatCount(images.length, "image")),
    actionButton,
  );
  return createElement("section", {}, heading, list, moreButton);
}

/** Show groups of {id, name, color, images, action}. `action` is an optional {text, run}. */
export function renderGroups(groups) {
  container.replaceChildren(...groups.map(createGroup));
  renderSelection();
}

function renderSelection() {
  const selectedKeys = new Set(state.selectedKeys);
  for (const card of getCards()) card.ariaPressed = selectedKeys.has(card.dataset.key);
}

/** Return the card nearest to `card` in the next row above (`sign` -1) or below (1). */
function findVerticalNeighbor(cards, card, sign) {
  const origin = card.getBoundingClientRect();
  const candidates = cards
    .map((candidate) => ({ candidate, box: candidate.getBoundingClientRect() }))
    .map(({ candidate, box }) => ({
      candidate,
      deltaY: Math.round(sign * (box.top - origin.top)),
      deltaX: Math.abs(box.left - origin.left),
    }))
    .filter(({ deltaY }) => deltaY > 0);
  return candidates.sort((a, b) => a.deltaY - b.deltaY || a.deltaX - b.deltaX)[0]?.candidate;
}

function moveSelection(stepX, stepY, shiftKey) {
  const cards = getCards();
  const index = cards.findIndex((card) => card.dataset.key === anchorKey);
  const target =
    index < 0
      ? cards[0]
      : stepX
        ? cards[index + stepX]
        : findVerticalNeighbor(cards, cards[index], stepY);
  if (!target) return;
  target.focus();
  selectCard(target.dataset.key, { shiftKey });
}

const createArrowActions = (prefix) =>
  Object.fromEntries(
    Object.entries({ left: [-1, 0], right: [1, 0], up: [0, -1], down: [0, 1] }).map(
      ([name, step]) => [`${prefix}arrow${name}`, () => moveSelection(...step, Boolean(prefix))],
    ),
  );

watchState(["selectedKeys"], renderSelection);
registerShortcuts(
  ["classify"],
  [
    ["Arrows", "Select an image", createArrowActions("")],
    ["Shift+arrows", "Extend the selection", createArrowActions("shift+")],
    ["Esc", "Clear the selection", { escape: () => setState({ selectedKeys: [] }) }],
  ],
);
