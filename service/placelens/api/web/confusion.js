// A run's confusion matrix, whose cells are buttons.

/** @import { RunState } from "./run.js" */
/** @import { RunRecord } from "./run-types.js" */

import { createCellPanel } from "./confusion-cell.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createSelect } from "./ui.js";

const MAX_MATRIX_CLASSES = 30;
const MAX_LISTED_ERRORS = 12;
const MAX_LARGE_CELL_CLASSES = 4;

/** @typedef {(row: number, column: number, prefix?: Node) => HTMLElement} CellFactory */

/**
 * Returns the matrix beside the selected cell's photos.
 * @param {RunRecord} run
 * @param {number[][]} counts By label, then by prediction.
 * @param {RunState} state
 */
export function createConfusionPanels(run, counts, state) {
  const names = run.classes.map(String);
  const isList = names.length > MAX_MATRIX_CLASSES;
  const cellPanel = createCellPanel(run, counts, state);
  const selectors = createElement(".row.cell-selectors");
  /** @type {{label: string, prediction: string, button: HTMLElement}[]} */
  const cells = [];

  /**
   * @param {string} label
   * @param {string} prediction
   */
  function selectCell(label, prediction) {
    state.update({ label, prediction, page: 1 });
    if (cellPanel.getBoundingClientRect().top > innerHeight / 2) cellPanel.scrollIntoView();
  }

  /** @type {CellFactory} */
  const createCell = (row, column, prefix) => {
    const label = names[row];
    const prediction = names[column];
    const button = createCellButton(counts[row], row, column, prefix);
    button.title = `${label} predicted as ${prediction}: ${formatCount(counts[row][column])}`;
    button.ariaLabel = button.title;
    button.onclick = () => selectCell(label, prediction);
    cells.push({ label, prediction, button });
    return button;
  };

  function showSelection() {
    const { label, prediction } = state.values;
    for (const cell of cells) {
      cell.button.ariaPressed = String(cell.label === label && cell.prediction === prediction);
    }
    if (!isList) return;
    const options = label === null ? ["", ...names] : names;
    setChildren(
      selectors,
      createSelect("Label", options, label, (name) => selectCell(name, prediction ?? name)),
      createSelect("Prediction", options, prediction, (name) => selectCell(label ?? name, name)),
    );
  }

  const matrix = isList ? createErrorList(names, counts, createCell) : createMatrix(names, createCell);
  const description = isList
    ? "The commonest errors: label, then prediction."
    : "Rows are labels, and columns are predictions.";
  showSelection();
  state.subscribe(["label", "prediction"], showSelection);
  return createElement(
    ".confusions",
    createElement(
      "section.panel",
      createElement("h2", "Confusion matrix"),
      isList && selectors,
      createElement("p.muted", description),
      createElement(".scroll", matrix),
    ),
    cellPanel,
  );
}

/**
 * @param {number[]} rowCounts
 * @param {number} row
 * @param {number} column
 * @param {Node} [prefix]
 */
function createCellButton(rowCounts, row, column, prefix) {
  const fraction = rowCounts[column] / (rowCounts.reduce((sum, count) => sum + count) || 1);
  const strength = row === column ? fraction : Math.sqrt(fraction); // emphasises errors, which are rare
  const style = { "--strength": strength };
  const button = createElement("button", { style }, prefix, formatCount(rowCounts[column]));
  button.classList.toggle("wrong", row !== column);
  button.classList.toggle("strong", strength > 0.6);
  button.classList.toggle("none", fraction === 0);
  return button;
}

/**
 * @param {string[]} names
 * @param {CellFactory} createCell
 */
function createMatrix(names, createCell) {
  const headings = names.map((name) =>
    createElement("th", { scope: "col", title: name }, createElement("span", name)),
  );
  const rows = names.map((name, row) =>
    createElement(
      "tr",
      createElement("th", { scope: "row", title: name }, name),
      names.map((_, column) => createElement("td", createCell(row, column))),
    ),
  );
  const table = createElement("table.matrix", createElement("tr", createElement("td"), headings), rows);
  table.classList.toggle("large-cells", names.length <= MAX_LARGE_CELL_CLASSES);
  return table;
}

/**
 * @param {string[]} names
 * @param {number[][]} counts
 * @param {CellFactory} createCell
 */
function createErrorList(names, counts, createCell) {
  const buttons = counts
    .flatMap((rowCounts, row) => rowCounts.map((count, column) => ({ count, row, column })))
    .filter(({ count, row, column }) => count && row !== column)
    .sort((left, right) => right.count - left.count)
    .slice(0, MAX_LISTED_ERRORS)
    .map(({ row, column }) =>
      createCell(row, column, createElement("span", `${names[row]} → ${names[column]}`)),
    );
  return createElement(".matrix.list", buttons);
}
