// The header, the active view, and the buttons that set one value of the state.

import { getElement } from "./dom.js";
import { setState, state, watchState } from "./state.js";

const { name, directory, workspace } = state.project;
document.title = `${name} · topotex`;
Object.assign(getElement("directory-name"), { textContent: name, title: directory });
getElement("workspace-path").textContent = workspace;

for (const button of document.querySelectorAll("[data-state-key]")) {
  const key = button.dataset.stateKey;
  button.addEventListener("click", () => setState({ [key]: button.value }));
  watchState([key], () => (button.ariaPressed = state[key] === button.value));
}

watchState(["mode"], () => {
  document.body.dataset.mode = state.mode;
  for (const element of document.querySelectorAll("[data-modes]")) {
    element.classList.toggle("inactive", !element.dataset.modes.split(" ").includes(state.mode));
  }
  // Keys such as Enter and Space then act on the new view, not on the button that opened it.
  document.activeElement.blur();
});
