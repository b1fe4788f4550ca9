// DOM construction. Strings become text nodes only, so a name is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const FILE_NAME_TAIL_LENGTH = 9; // Characters that are never elided: a number and the suffix.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createIconButton(icon, title, onclick) {
  const svg = createSvgElement(
    "svg",
    {},
    createSvgElement("use", { href: `static/icons.svg#${icon}` }),
  );
  return createElement("button", { className: "quiet", title, ariaLabel: title, onclick }, svg);
}

export function createSwatch(color) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = color;
  return swatch;
}

/** Return an element that shows `path`, eliding its directory first and then the name's middle. */
export function createPathLabel(path) {
  const nameStart = path.lastIndexOf("/") + 1;
  const characters = [...path.slice(nameStart).normalize()];
  const tail = characters.splice(-FILE_NAME_TAIL_LENGTH);
  const parts = [path.slice(0, nameStart), characters.join(""), tail.join("")];
  return createElement(
    "span",
    { className: "path", title: path },
    ...parts.map((part) => createElement("span", {}, part)),
  );
}

/** Set the text of an element, and its severity: "", "prompt", "warning" or "error". */
export function setMessage(element, text, severity = "") {
  element.textContent = text;
  element.dataset.severity = severity;
}

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
