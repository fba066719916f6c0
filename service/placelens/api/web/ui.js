// Components that the screens share: messages, placeholders, toasts and controls.

/** @import { IconName } from "./dom.js" */
/** @import { Child, Settings } from "./types.js" */

import { createElement, createIcon, getElement, setChildren } from "./dom.js";

const TOAST_DURATION_MS = 7000;
/** @type {WeakMap<Element, AbortController>} */
const loadControllers = new WeakMap();

/**
 * @param {IconName} iconName
 * @param {string} title
 * @param {() => void} onclick
 */
export const createIconButton = (iconName, title, onclick) =>
  createElement("button.icon", { type: "button", title, "aria-label": title, onclick }, createIcon(iconName));

/**
 * @param {Child} content
 * @param {() => void} onremove
 */
export const createChip = (content, onremove) =>
  createElement("span.chip", content, createIconButton("close", "Remove", onremove));

/**
 * @param {IconName} iconName
 * @param {string} title
 * @param {...Child} content
 */
export const createMessage = (iconName, title, ...content) =>
  createElement(".state", createIcon(iconName), createElement("h2", title), content);

/**
 * Shows `placelens COMMAND` for the store that is being served.
 * @param {Settings} settings
 * @param {string} command
 */
export const createCommand = (settings, command) =>
  createElement("pre", `placelens ${command} --store ${settings.store_argument}`);

/** @param {string} text */
export const createSpinner = (text) =>
  createElement(".state.loading", { role: "status" }, createElement(".spinner"), createElement("p", text));

/** @param {number} cardCount */
export const createSkeleton = (cardCount) =>
  createElement(
    ".grid.loading",
    { "aria-label": "Loading" },
    Array.from({ length: cardCount }, () => createElement(".card", createElement(".photo"))),
  );

/** @param {string[]} texts */
export const createNoteList = (texts) =>
  texts.length > 0 &&
  createElement(
    "ul.notes",
    texts.map((text) => createElement("li", text)),
  );

/** @param {unknown} error */
export const getErrorText = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {unknown} error
 * @param {() => void} [retry]
 */
export function createErrorMessage(error, retry) {
  return createElement(
    ".state.error",
    { role: "alert" },
    createIcon("alert"),
    createElement("h2", "That did not work"),
    createElement("p", getErrorText(error)),
    retry && createElement("button", { onclick: retry }, "Try again"),
  );
}

/**
 * Aborts the `loadContent` call on `element`, if one is in progress.
 * @param {Element} element
 */
export function cancelLoad(element) {
  loadControllers.get(element)?.abort();
}

/**
 * Shows `placeholder`, then the result or the error of `render`. A later call on `element` aborts this one.
 * @param {Element} element
 * @param {Child} placeholder If it is null or false, the previous content stays until the result is ready.
 * @param {(signal: AbortSignal) => Promise<Child>} render
 * @returns {Promise<boolean>} False if a later call aborted this one.
 */
export async function loadContent(element, placeholder, render) {
  cancelLoad(element);
  const controller = new AbortController();
  loadControllers.set(element, controller);
  if (placeholder) setChildren(element, placeholder);
  const content = await render(controller.signal).catch((error) =>
    createErrorMessage(error, () => loadContent(element, placeholder, render)),
  );
  if (controller.signal.aborted) return false;
  setChildren(element, content);
  return true;
}

/**
 * @param {string} text
 * @param {"done" | "error" | "progress"} [kind] A progress toast stays until the caller removes it.
 */
export function showToast(text, kind = "done") {
  const icon =
    kind === "progress" ? createElement(".spinner") : createIcon(kind === "done" ? "check" : "alert");
  const element = createElement(`.toast.${kind}`, icon, createElement("span", text));
  getElement("#toasts").append(element);
  if (kind !== "progress") setTimeout(() => element.remove(), TOAST_DURATION_MS);
  return element;
}

/**
 * @template {string} T
 * @param {string} title
 * @param {readonly T[]} options
 * @param {T | null} value
 * @param {(value: T) => void} onchange
 */
export function createSelect(title, options, value, onchange) {
  const select = createElement(
    "select",
    { "aria-label": title },
    options.map((option) => createElement("option", { value: option, selected: option === value }, option)),
  );
  select.onchange = () => onchange(options[select.selectedIndex]);
  return createElement("label.select", createElement("span", title), select);
}

/**
 * @template {string} T
 * @param {string} title
 * @param {Record<T, string>} options The text of each value's button.
 * @param {NoInfer<T>} value
 * @param {(value: T) => void} onchange
 */
export function createSegmentedControl(title, options, value, onchange) {
  /** @type {HTMLButtonElement[]} */
  const buttons = /** @type {T[]} */ (Object.keys(options)).map((key) => {
    const onclick = () => {
      for (const button of buttons) button.ariaPressed = String(button.value === key);
      onchange(key);
    };
    const properties = { value: key, "aria-pressed": key === value, onclick };
    return createElement("button", { type: "button", ...properties }, options[key]);
  });
  return createElement(".segments", { role: "group", "aria-label": title }, buttons);
}
