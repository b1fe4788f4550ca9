// Thumbnail elements.

import { buildUrl } from "../core/api.js";
import { createElement } from "../core/dom.js";

/** Return the thumbnail of {key, version}. The version makes a changed file's URL a new one. */
export function createThumbnail({ key, version, page }, path = "thumbnail") {
  const image = createElement("img", {
    src: buildUrl(path, { key, page, version }),
    alt: "",
    loading: "lazy",
    draggable: false,
  });
  image.onerror = () =>
    image.replaceWith(createElement("span", { className: "unreadable" }, "No preview"));
  return image;
}

/** Remove an element, and abort the request for its thumbnail. */
export function removeWithThumbnail(element) {
  element.querySelector("img")?.removeAttribute("src");
  element.remove();
}
