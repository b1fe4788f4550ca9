// The sortable results table. It is virtualized: only the visible rows exist in the DOM.

import { clamp, createElement, createPathLabel, createSwatch, getElement } from "../core/dom.js";
import { formatLength, formatNumber, formatPercent, selectLengthUnit } from "../core/format.js";
import { getLabel } from "../core/label_sets.js";
import { registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchState } from "../core/state.js";
import { selectImage } from "../viewer/image.js";
import { createThumbnail, removeWithThumbnail } from "../viewer/thumbnails.js";

const ROW_HEIGHT = 56; // CSS pixels, as in styles/results.css.
const OVERSCAN_ROW_COUNT = 4;
const FLAG_TEXTS = { unsuitable: "Unsuitable", uncertain: "Least certain" };
const FLAG_RANKS = { unsuitable: 2, uncertain: 1 };
const viewport = getElement("results-scroll");
const table = getElement("results-table");
const [topSpacer, body, bottomSpacer] = table.tBodies;
const rowElements = new Map(); // By row.
let columns = []; // {id, heading, title, getValue, createContent}
let rows = [];
let sortOrder = { id: "name", sign: 1 };
let activeRow = null;

const sumCounts = (row) => row.pixel_counts.reduce((sum, count) => sum + count, 0);

/** Return the symbol of a unit of area that suits all rows, and a row's pixel area in it. */
function selectAreaUnit() {
  const calibratedRow = state.results.rows.find((row) => row.pixel_size);
  if (!calibratedRow) return ["pixels", () => 1];
  const [symbol, size] = selectLengthUnit(
    (calibratedRow.pixel_size * Math.sqrt(sumCounts(calibratedRow))) / 10,
  );
  return [`${symbol}²`, (row) => (row.pixel_size ? (row.pixel_size / size) ** 2 : NaN)];
}

function createLabelColumn({ value, name, color }, index) {
  const isArea = state.quantity === "area";
  const [unit, getPixelArea] = isArea ? selectAreaUnit() : ["%", (row) => 100 / sumCounts(row)];
  return {
    id: `label-${value}`,
    heading: [
      createSwatch(color),
      createElement("span", { className: "clipped" }, name),
      createElement("small", {}, unit),
    ],
    title: `${name} (${unit})`,
    getValue: (row) => row.pixel_counts[index] * getPixelArea(row),
    formatValue: isArea ? formatNumber : (percent) => percent.toFixed(1),
  };
}

function createImageCell(row) {
  const thumbnail = createThumbnail({ ...row, version: state.results.id }, "results/thumbnail");
  const page = row.page === null ? "" : createElement("small", {}, `page ${row.page}`);
  const flag = row.flag
    ? createElement("small", { className: `flag ${row.flag}` }, FLAG_TEXTS[row.flag])
    : "";
  return createElement(
    "div",
    {},
    thumbnail,
    createElement("div", {}, createPathLabel(row.name), createElement("div", {}, page, flag)),
  );
}

function buildColumns() {
  const hasValues = (key) => state.results.rows.some((row) => row[key] !== null);
  const createOptionalColumn = (id, heading, title, formatValue) =>
    hasValues(id)
      ? [{ id, heading: [heading], title, getValue: (row) => row[id] ?? NaN, formatValue }]
      : [];
  return [
    {
      id: "name",
      heading: ["Image"],
      title: "Sort by name",
      getValue: (row) => row.index,
      createContent: createImageCell,
    },
    ...state.results.values.map(getLabel).map(createLabelColumn),
    ...createOptionalColumn(
      "uncertainty",
      "Uncertainty",
      "The mean probability that a pixel's label is wrong",
      (value) => formatPercent(value),
    ),
    ...createOptionalColumn(
      "novelty",
      "Novelty",
      "How unlike the training images this image is",
      (value) => value.toFixed(2),
    ),
    ...createOptionalColumn("pixel_size", "Pixel size", "The side of one pixel", formatLength),
  ];
}

function openRow(row) {
  activeRow = row;
  selectImage(row.key, row.page);
  setState({ mode: "segment", overlay: "fill", source: "model" });
}

function createRowElement(row) {
  const cells = columns.map(({ getValue, formatValue, createContent }) => {
    const value = getValue(row);
    return createElement(
      "td",
      {},
      createContent?.(row) ?? (Number.isNaN(value) ? "–" : formatValue(value)),
    );
  });
  return createElement("tr", { onclick: () => openRow(row) }, ...cells);
}

function renderVisibleRows() {
  const start = clamp(
    Math.floor(viewport.scrollTop / ROW_HEIGHT) - OVERSCAN_ROW_COUNT,
    0,
    rows.length,
  );
  const visibleRows = rows.slice(
    start,
    start + Math.ceil(viewport.clientHeight / ROW_HEIGHT) + 2 * OVERSCAN_ROW_COUNT,
  );
  for (const [row, element] of rowElements) {
    if (visibleRows.includes(row)) continue;
    removeWithThumbnail(element);
    rowElements.delete(row);
  }
  visibleRows.forEach((row, index) => {
    if (!rowElements.has(row))
      rowElements.set(row, body.insertBefore(createRowElement(row), body.children[index] ?? null));
    rowElements.get(row).ariaCurrent = row === activeRow;
  });
  topSpacer.firstElementChild.style.height = `${start * ROW_HEIGHT}px`;
  bottomSpacer.firstElementChild.style.height = `${(rows.length - start - visibleRows.length) * ROW_HEIGHT}px`;
}

function createHeaderCell({ id, heading, title }) {
  function onclick() {
    sortOrder = { id, sign: sortOrder.id === id ? -sortOrder.sign : id === "name" ? 1 : -1 };
    viewport.scrollTop = 0;
    renderTable();
    table.querySelector("[aria-sort] button").focus();
  }
  const ariaSort = sortOrder.id !== id ? null : sortOrder.sign > 0 ? "ascending" : "descending";
  return createElement("th", { ariaSort }, createElement("button", { title, onclick }, ...heading));
}

function sortRows() {
  const { getValue } = columns.find(({ id }) => id === sortOrder.id) ?? columns[0];
  const isFlaggedFirst = getElement("flagged-first").checked;
  const entries = state.results.rows.map((row, index) => {
    row.index = index; // The server sends the rows in natural order of their names.
    const value = sortOrder.sign * getValue(row);
    return {
      row,
      rank: isFlaggedFirst ? (FLAG_RANKS[row.flag] ?? 0) : 0,
      value: Number.isNaN(value) ? Number.MAX_VALUE : value,
    };
  });
  return entries.sort((a, b) => b.rank - a.rank || a.value - b.value).map(({ row }) => row);
}

function renderTable() {
  table.hidden = !state.results;
  columns = state.results ? buildColumns() : [];
  rows = state.results ? sortRows() : [];
  table.tHead.firstElementChild.replaceChildren(...columns.map(createHeaderCell));
  rowElements.forEach(removeWithThumbnail);
  rowElements.clear();
  renderVisibleRows();
}

function stepActiveRow(step) {
  const index = clamp(rows.indexOf(activeRow) + step, 0, rows.length - 1);
  activeRow = rows[index];
  const bottomAlignedTop =
    (index + 1) * ROW_HEIGHT + table.tHead.offsetHeight - viewport.clientHeight;
  viewport.scrollTop = clamp(viewport.scrollTop, bottomAlignedTop, index * ROW_HEIGHT);
  document.activeElement.blur();
  renderVisibleRows();
}

getElement("flagged-first").onchange = renderTable;
viewport.addEventListener("scroll", renderVisibleRows);
new ResizeObserver(renderVisibleRows).observe(viewport);
watchState(["results", "quantity", "labels"], renderTable);
registerShortcuts(
  ["results"],
  [
    [
      "↑ ↓",
      "Previous, next row",
      { arrowup: () => stepActiveRow(-1), arrowdown: () => stepActiveRow(1) },
    ],
    ["Enter", "Open the image", { enter: () => activeRow && openRow(activeRow) }],
  ],
);
