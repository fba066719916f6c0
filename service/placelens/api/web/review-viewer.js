// The layout for labelling one row: its photo, the choice of classes, and the progress.

/** @import { ReviewSession } from "./review-session.js" */
/** @import { ReviewRow } from "./run-types.js" */

import { getJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { createRowPhotos } from "./photos.js";
import { createProgressPanel } from "./review-progress.js";

export const PHOTO_SIZE = 1024;

/**
 * Returns the row's photos and its caption, which loads afterwards.
 * @param {ReviewSession} session
 * @param {ReviewRow} row
 */
export function createRowView(session, row) {
  const { table, captionColumn, signal } = session;
  const caption = createElement("p.caption", { dir: "auto" });
  if (captionColumn) {
    getJson("row", { table, id: row.id, columns: captionColumn }, signal).then(
      (values) => setChildren(caption, values[captionColumn]),
      () => {}, // the photo can be labelled without it
    );
  }
  return [createRowPhotos(session.photoTable, row, PHOTO_SIZE), caption];
}

/**
 * @param {ReviewSession} session
 * @param {HTMLElement} mainPanel
 * @param {HTMLElement} [choicePanel]
 */
export const createReviewLayout = (session, mainPanel, choicePanel) =>
  createElement(
    ".review-layout",
    mainPanel,
    createElement(".aside", choicePanel, createProgressPanel(session)),
  );
