// The selected cell of the confusion matrix: its own rows by page, then similar photos of its two classes.

/** @import { RunState } from "./run.js" */
/** @import { RowPage, RunRecord } from "./run-types.js" */
/** @import { Row } from "./types.js" */

import { buildRunPath, getJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { formatDecimal, formatPercent } from "./format.js";
import { createPager, getPageRange } from "./pager.js";
import { createPhotoButton, createRowGrid, getUnitNoun } from "./run-photos.js";
import { cancelLoad, createMessage, createSkeleton, createSpinner, loadContent } from "./ui.js";

const NEAREST_PAIR_COUNT = 6;
const MAX_UNSAMPLED_ROWS = 10_000;

/** @typedef {{label: string, prediction: string}} Cell */

/**
 * @param {RunRecord} run
 * @param {number[][]} counts
 * @param {RunState} state
 */
export function createCellPanel(run, counts, state) {
  const names = run.classes.map(String);
  const panel = createElement("section.panel.cell");
  const rowsElement = createElement(".cell-rows");
  const nearestElement = createElement(".nearest");

  /** @param {string[]} [changedNames] */
  function showCell(changedNames = ["label"]) {
    const { label, prediction } = state.values;
    if (label === null || prediction === null) {
      const hint = createElement("p", `Its ${getUnitNoun(run)}s open here.`);
      setChildren(panel, createMessage("photo", "Choose a cell", hint));
      return;
    }
    const cell = { label, prediction };
    const placeholder = createSkeleton(4);
    loadContent(rowsElement, placeholder, (signal) => renderRows(run, cell, state, signal));
    if (!changedNames.includes("label") && !changedNames.includes("prediction")) return;

    const outcome = label === prediction ? "correctly" : `as ${prediction}`;
    setChildren(panel, createElement("h2", `${label}, predicted ${outcome}`), rowsElement, nearestElement);
    cancelLoad(nearestElement);
    setChildren(nearestElement);
    const count = counts[names.indexOf(label)]?.[names.indexOf(prediction)];
    if (count && label !== prediction && !run.inputs.paired) {
      const spinner = createSpinner("Comparing the two classes");
      loadContent(nearestElement, spinner, (signal) => renderNearestPairs(run, cell, signal));
    }
  }

  showCell();
  state.subscribe(["label", "prediction", "page"], showCell);
  return panel;
}

/**
 * @param {RunRecord} run
 * @param {Cell} cell
 * @param {RunState} state
 * @param {AbortSignal} signal
 */
async function renderRows(run, cell, state, signal) {
  const { page } = state.values;
  const query = { ...cell, ...getPageRange(page) };
  /** @type {RowPage} */
  const { total, rows } = await getJson(buildRunPath(run.name, "/held-out"), query, signal);
  if (!total) return createElement("p.muted", `No tested ${getUnitNoun(run)} is in this cell.`);
  /** @param {Row} row */
  const formatConfidence = (row) => `${formatPercent(row.confidence, 0)} confident`;
  /** @param {Row} bag */
  const createBagButton = (bag) => {
    const onclick = () => {
      state.update({ bag: bag.id, bagPage: 1 });
      document.querySelector(".bags .photos")?.scrollIntoView();
    };
    return createElement("button", { onclick }, bag.id, createElement("span.muted", formatConfidence(bag)));
  };
  return [
    createPager({ page, total, noun: getUnitNoun(run), onchange: (page) => state.update({ page }) }),
    run.task.bag
      ? createElement(".row", rows.map(createBagButton))
      : createRowGrid(run, rows, (row) => createElement("figcaption.metadata", formatConfidence(row))),
  ];
}

/**
 * @param {RunRecord} run
 * @param {Cell} cell
 * @param {AbortSignal} signal
 */
async function renderNearestPairs(run, cell, signal) {
  const query = { ...cell, k: NEAREST_PAIR_COUNT };
  /** @type {Row[]} */
  const pairs = await getJson(buildRunPath(run.name, "/confusions"), query, signal);
  const cards = pairs.map((pair) =>
    createElement(
      "figure.card",
      createElement(
        ".pair",
        createPhotoButton(run, pair.id, String(pair.label)),
        createPhotoButton(run, pair.other_id, String(pair.other_label)),
      ),
      createElement("figcaption.metadata", `Distance ${formatDecimal(pair.distance)}`),
    ),
  );
  return [
    createElement("h3", "Similar photos with these two labels"),
    createElement(
      "p.muted",
      "The closest pairs between the two classes, whichever cell they are in.",
      run.counts.rows > MAX_UNSAMPLED_ROWS &&
        " They are among the 5,000 photos of each class with the highest score for the other.",
    ),
    createElement(".grid.wide", cards),
  ];
}
