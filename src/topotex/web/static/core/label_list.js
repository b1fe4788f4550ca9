// An editable list of labels or classes.
//
// Rows are updated in place: replacing a row between a pointer's press and release would discard
// the click.

import { createElement, createIconButton } from "./dom.js";
import { MAX_NAME_LENGTH, updateLabel } from "./label_sets.js";

class LabelRow {
  constructor(setName, value, onSelect) {
    const update = (changes) => updateLabel(setName, value, changes);
    this.shortcut = createElement("kbd");
    this.colorInput = createElement("input", {
      type: "color",
      title: "Change the color",
      onchange: () => update({ color: this.colorInput.value }),
    });
    this.nameButton = createElement("button", {
      className: "name",
      ondblclick: () => this.startRenaming(),
    });
    this.nameInput = createElement("input", {
      type: "text",
      maxLength: MAX_NAME_LENGTH,
      ariaLabel: "Name",
      hidden: true,
    });
    this.output = createElement("output");
    const actions = createElement(
      "span",
      { className: "actions" },
      createIconButton("rename", "Rename", () => this.startRenaming()),
      createIconButton("cross", "Remove", () => update({ removed: true })),
    );
    this.element = createElement(
      "li",
      {},
      this.shortcut,
      this.colorInput,
      this.nameButton,
      this.nameInput,
      actions,
      this.output,
    );
    this.element.dataset.value = value;
    this.element.onclick = ({ target }) =>
      this.label.removed || target.closest("input, .actions") || onSelect(value);

    this.nameInput.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape") this.nameInput.value = this.label.name;
      if ((key === "Enter" && !isComposing) || key === "Escape") this.nameInput.blur();
    };
    this.nameInput.onblur = () => {
      const name = this.nameInput.value.trim();
      if (name && name !== this.label.name) update({ name });
      // A blur of the whole window leaves the input focused, and the user may type on.
      if (document.activeElement !== this.nameInput) this.setEditing(false);
    };
  }

  setEditing(isEditing) {
    this.nameInput.hidden = !isEditing;
    this.nameButton.hidden = isEditing;
  }

  startRenaming() {
    this.nameInput.value = this.label.name;
    this.setEditing(true);
    this.nameInput.focus();
    this.nameInput.select();
  }

  render(label, shortcut, { isSelected = false, fraction = 0, text = "", title = "" }) {
    if (label.color !== this.label?.color) this.colorInput.value = label.color;
    this.label = label;
    this.shortcut.textContent = shortcut;
    const name = label.removed ? `${label.name} (removed)` : label.name;
    if (this.nameButton.textContent !== name) this.nameButton.textContent = name;
    this.nameButton.title = label.isUnsaved ? "Not saved yet" : name;
    Object.assign(this.output, { value: text, title });
    this.element.ariaCurrent = isSelected;
    this.element.classList.toggle("unsaved", Boolean(label.isUnsaved));
    this.element.classList.toggle("removed", label.removed);
    this.element.style.setProperty("--color", label.color);
    this.element.style.setProperty("--fraction", `${100 * fraction}%`);
  }
}

export class LabelList {
  #rows = new Map();

  /** `onSelect` receives the value of a clicked row. */
  constructor(container, setName, onSelect) {
    Object.assign(this, { container, setName, onSelect });
  }

  /** Show `labels`. `getDetails` returns the {isSelected, fraction, text, title} of one. */
  render(labels, getDetails) {
    for (const [value, row] of this.#rows) {
      if (labels.some((label) => label.value === value)) continue;
      row.element.remove();
      this.#rows.delete(value);
    }
    const activeLabels = labels.filter((label) => !label.removed);
    labels.forEach((label, index) => {
      if (!this.#rows.has(label.value)) {
        this.#rows.set(label.value, new LabelRow(this.setName, label.value, this.onSelect));
        this.container.insertBefore(
          this.#rows.get(label.value).element,
          this.container.children[index] ?? null,
        );
      }
      const digit = activeLabels.indexOf(label) + 1;
      this.#rows
        .get(label.value)
        .render(label, digit >= 1 && digit <= 9 ? digit : "", getDetails(label));
    });
  }

  startRenaming(value) {
    this.#rows.get(value)?.startRenaming();
  }
}
