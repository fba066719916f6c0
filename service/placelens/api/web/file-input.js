// The ways to give the page a file: choosing, dropping and pasting.

/** @import { IconName } from "./dom.js" */

import { createElement, createIcon } from "./dom.js";

/**
 * @param {IconName} iconName
 * @param {string} text
 * @param {(files: File[]) => void} onpick
 */
export function createFilePicker(iconName, text, onpick, { multiple = false } = {}) {
  const input = createElement("input", {
    type: "file",
    accept: "image/*,.heic",
    multiple,
    hidden: true,
    "aria-label": text,
  });
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    input.value = ""; // so that choosing the same file again is a change
    if (files.length) onpick(files);
  };
  const button = createElement(
    "button",
    { type: "button", onclick: () => input.click() },
    createIcon(iconName),
    text,
  );
  return [button, input];
}

/**
 * Returns the overlay that is shown during a drag. Calls `onfile` for a file dropped or pasted in the window.
 * @param {string} text
 * @param {(file: File) => void} onfile
 * @param {AbortSignal} signal Removes the listeners.
 */
export function createDropZone(text, onfile, signal) {
  const overlay = createElement(".dropzone", { hidden: true }, text);
  /** @param {DragEvent} event */
  const handleDragOver = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    overlay.hidden = false;
  };
  /** @param {DragEvent} event */
  const handleDragLeave = (event) => {
    if (!event.relatedTarget) overlay.hidden = true;
  };
  /**
   * @param {Event} event
   * @param {DataTransfer | null} transfer
   */
  const handleTransfer = (event, transfer) => {
    overlay.hidden = true;
    const file = transfer?.files[0];
    if (!file) return;
    event.preventDefault();
    onfile(file);
  };
  addEventListener("dragover", handleDragOver, { signal });
  addEventListener("dragleave", handleDragLeave, { signal });
  addEventListener("drop", (event) => handleTransfer(event, event.dataTransfer), { signal });
  addEventListener("paste", (event) => handleTransfer(event, event.clipboardData), { signal });
  return overlay;
}
