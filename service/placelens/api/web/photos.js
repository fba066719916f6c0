// Elements that show a row's photo.

/** @import { Row, TableOverview } from "./types.js" */

import { fetchThumbnailUrl } from "./api.js";
import { createElement, createIcon, setChildren } from "./dom.js";
import { getErrorText } from "./ui.js";

const CAPTION_COLUMNS = ["caption", "title", "description", "text"];

/** @type {WeakMap<Element, () => void>} */
const imageLoaders = new WeakMap();
const viewportObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      viewportObserver.unobserve(target);
      imageLoaders.get(target)?.();
    }
  },
  { rootMargin: "300px" },
);

/** @param {TableOverview | undefined} table */
export const findCaptionColumn = (table) => CAPTION_COLUMNS.find((name) => table?.columns[name] === "text");

/**
 * Returns a photo that loads when it nears the viewport.
 * @param {string} table
 * @param {string} id
 * @param {number} [side] The maximum width and height in pixels.
 */
export function createPhoto(table, id, side = 320) {
  const frame = createElement(".photo");
  imageLoaders.set(frame, async () => {
    try {
      const src = await fetchThumbnailUrl(table, id, side);
      setChildren(frame, createElement("img", { src, alt: `Photo ${id}`, draggable: false }));
    } catch (error) {
      const title = getErrorText(error);
      setChildren(frame, createElement(".missing", { title }, createIcon("photo"), "No photo"));
    }
  });
  viewportObserver.observe(frame);
  return frame;
}

/**
 * Returns a row's photo, or the two photos of a pair.
 * @param {string} table
 * @param {Row} row
 * @param {number} [side]
 */
export function createRowPhotos(table, row, side) {
  if (!("before_id" in row)) return createPhoto(table, row.id, side);
  /** @param {string} role */
  const createPairHalf = (role) =>
    createElement(".side", createPhoto(table, row[`${role}_id`], side), createElement("span.badge", role));
  return createElement(".pair", createPairHalf("before"), createPairHalf("after"));
}
