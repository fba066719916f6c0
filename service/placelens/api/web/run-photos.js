// Cards of a run's photos, each of which opens its own details.

/** @import { RunRecord } from "./run-types.js" */
/** @import { Child, Row } from "./types.js" */

import { showDetails } from "./details.js";
import { createElement } from "./dom.js";
import { createPhoto } from "./photos.js";
import { buildScreenUrl } from "./state.js";

/** @param {RunRecord} run */
export const getRowNoun = (run) => (run.inputs.paired ? "pair" : "photo");

/** @param {RunRecord} run */
export const getUnitNoun = (run) => (run.task.bag ? "bag" : getRowNoun(run));

/**
 * @param {RunRecord} run
 * @param {string} id
 * @param {string} [badge]
 */
export function createPhotoButton(run, id, badge) {
  const table = run.photo_table;
  const set = run.inputs.sets.find(({ encoder }) => !encoder?.text)?.name;
  return createElement(
    "button.unstyled.side",
    { onclick: () => showDetails(table, id, buildScreenUrl("search", { table, id, set })) },
    createPhoto(table, id),
    badge !== undefined && createElement("span.badge", badge),
  );
}

/**
 * @param {RunRecord} run
 * @param {Row[]} rows
 * @param {(row: Row) => Child} createFooter
 */
export function createRowGrid(run, rows, createFooter) {
  /** @param {Row} row */
  const createPhotos = (row) =>
    run.inputs.paired
      ? createElement(
          ".pair",
          createPhotoButton(run, row.before_id, "before"),
          createPhotoButton(run, row.after_id, "after"),
        )
      : createPhotoButton(run, row.id);
  return createElement(
    run.inputs.paired ? ".grid.wide" : ".grid.small",
    rows.map((row) => createElement("figure.card", createPhotos(row), createFooter(row))),
  );
}
