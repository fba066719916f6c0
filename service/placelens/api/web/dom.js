// Element construction. Text is inserted only as text nodes, which prevents HTML injection.

/** @import { Child, ElementOf, Properties } from "./types.js" */

const ICONS = {
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM20 20l-4.8-4.8",
  photo: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9.5h.01",
  filter: "M4 6h16M7 12h10M10 18h4",
  close: "M6 6l12 12M18 6L6 18",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 11v5M12 8h.01",
  alert: "M12 4L2.5 20h19zM12 10v4M12 17h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  layers: "M12 4l9 5-9 5-9-5zM3 14l9 5 9-5",
  chart: "M5 20V10M12 20V4M19 20v-7",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
};

/** @typedef {keyof typeof ICONS} IconName */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * Creates an element: createElement("a.button", { href, onclick }, ...children).
 * @template {string} Selector
 * @param {Selector} selector A tag, which defaults to div, and any classes.
 * @param {Properties<ElementOf<Selector>> | Child} [first] The properties, or else the first child.
 * @param {...Child} children
 * @returns {ElementOf<Selector>}
 */
export function createElement(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const hasProperties = first?.constructor === Object;
  for (const [name, value] of Object.entries(hasProperties ? /** @type {object} */ (first) : {})) {
    if (name === "style") {
      for (const [property, text] of Object.entries(value)) element.style.setProperty(property, String(text));
    } else if (name.startsWith("aria-") || name === "role" || name === "list") {
      element.setAttribute(name, value);
    } else {
      Reflect.set(element, name, value);
    }
  }
  setChildren(element, !hasProperties && /** @type {Child} */ (first), children);
  return /** @type {ElementOf<Selector>} */ (element);
}

/**
 * Replaces the children of `element`, and returns it.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  if (child == null || child === false) return [];
  return [child instanceof Node ? child : String(child)];
}

/**
 * Returns an element that index.html contains.
 * @param {string} selector
 */
export function getElement(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`No element matches ${selector}.`);
  return element;
}

/** @param {IconName} name */
export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  return setChildren(svg, path);
}
