// The label list with each label's fraction of the displayed result, and the Exclude row.

import { getElement } from "../core/dom.js";
import { formatArea, formatPercent } from "../core/format.js";
import { LabelList } from "../core/label_list.js";
import { addLabel, getActiveLabels } from "../core/label_sets.js";
import { createDigitActions, registerShortcuts } from "../core/shortcuts.js";
import { setState, state, watchState } from "../core/state.js";

const list = new LabelList(getElement("labels"), "labels", selectLabel);

const getDrawingTool = () => (state.tool === "rectangle" ? "rectangle" : "brush");

function selectLabel(labelValue) {
  // The rectangle tool is kept between labels, but not when coming from Exclude.
  if (labelValue)
    setState({
      labelValue,
      isExcluding: false,
      tool: state.isExcluding ? "brush" : getDrawingTool(),
    });
}

const selectExclusion = () => setState({ isExcluding: true, tool: getDrawingTool() });

function createLabel() {
  const value = addLabel("labels");
  selectLabel(value);
  list.startRenaming(value);
}

function renderLabels() {
  const { pixelCounts, image } = state;
  // A model may still predict a removed label, whose pixels belong to the total.
  const totalCount = pixelCounts?.subarray(1).reduce((sum, count) => sum + count, 0);
  list.render(
    state.labels.filter(({ value, removed }) => !removed || pixelCounts?.[value]),
    ({ value }) => ({
      isSelected: value === state.labelValue && !state.isExcluding,
      ...(totalCount && {
        fraction: pixelCounts[value] / totalCount,
        text: formatPercent(pixelCounts[value] / totalCount),
        title: formatArea(pixelCounts[value], image?.pixel_size),
      }),
    }),
  );
  getElement("area-heading").hidden = !totalCount;
  getElement("exclude").ariaCurrent = state.isExcluding;
}

getElement("add-label").onclick = createLabel;
getElement("exclude").onclick = selectExclusion;

watchState(["labels"], () => {
  if (!getActiveLabels().some(({ value }) => value === state.labelValue))
    selectLabel(getActiveLabels()[0]?.value);
});
watchState(["labels", "labelValue", "isExcluding", "pixelCounts", "image"], renderLabels);
registerShortcuts(
  ["segment"],
  [
    [
      "1…9",
      "Select a label",
      createDigitActions((index) => selectLabel(getActiveLabels()[index]?.value)),
    ],
    ["N", "Add a label", { n: createLabel }],
    ["X", "Exclude pixels", { x: selectExclusion }],
  ],
);
