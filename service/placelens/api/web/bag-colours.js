// Colour scales for the map of a run's bags.

/** @import { Bag, Outcome, RunRecord } from "./run-types.js" */

/** @typedef {typeof COLOUR_MODES[number]} ColourMode */
/** @typedef {{legendEntries: string[][], getColour: (bag: Bag) => string}} ColourScale */

export const COLOUR_MODES = /** @type {const} */ (["errors", "label", "prediction"]);
// The Okabe-Ito palette, which is colour-blind safe.
const CLASS_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#0072b2", "#d55e00", "#f0e442"];
const OTHER_CLASS_COLOUR = "#aab4bd";
const BINARY_OUTCOME_COLOURS = {
  "True positive": "#0072b2",
  "True negative": "#c5dff0",
  "False positive": "#e69f00",
  "False negative": "#cc79a7",
};
const OUTCOME_COLOURS = { Right: "#56b4e9", Wrong: "#d55e00" };

/**
 * @param {RunRecord} run
 * @param {Outcome} value
 */
export const formatOutcome = (run, value) =>
  String(run.classes.length ? value : Number(Number(value).toPrecision(4)));

/**
 * @param {RunRecord} run
 * @param {Bag[]} bags
 * @param {ColourMode} mode
 * @returns {ColourScale}
 */
export function buildColourScale(run, bags, mode) {
  if (!run.classes.length) return buildContinuousScale(run, bags, mode);
  return mode === "errors" ? buildErrorScale(run) : buildClassScale(run, mode);
}

/**
 * @param {RunRecord} run
 * @param {Bag[]} bags
 * @param {ColourMode} mode
 * @returns {ColourScale}
 */
function buildContinuousScale(run, bags, mode) {
  const isError = mode === "errors";
  /** @param {Bag} bag */
  const getValue = (bag) =>
    isError ? Math.abs(Number(bag.label) - Number(bag.prediction)) : Number(bag[mode]);
  // Labels and predictions share the labels' range, so that their colours are comparable.
  const sorted = bags
    .map(isError ? getValue : (bag) => Number(bag.label))
    .sort((left, right) => left - right);
  const low = sorted[0];
  const high = sorted[sorted.length - 1];
  /** @param {number} value */
  const interpolateColour = (value) => {
    const fraction = Math.max(0, Math.min(1, (value - low) / (high - low || 1)));
    return `hsl(${isError ? 25 : 200} 75% ${90 - 60 * fraction}%)`;
  };
  const ticks = [low, (low + high) / 2, high];
  return {
    legendEntries: ticks.map((value) => [formatOutcome(run, value), interpolateColour(value)]),
    getColour: (bag) => interpolateColour(getValue(bag)),
  };
}

/**
 * @param {RunRecord} run
 * @param {"label" | "prediction"} mode
 * @returns {ColourScale}
 */
function buildClassScale(run, mode) {
  /** @param {Outcome} name */
  const getClassColour = (name) => CLASS_COLOURS[run.classes.indexOf(name)] ?? OTHER_CLASS_COLOUR;
  const legendEntries = run.classes
    .slice(0, CLASS_COLOURS.length)
    .map((name) => [String(name), getClassColour(name)]);
  if (run.classes.length > CLASS_COLOURS.length) legendEntries.push(["others", OTHER_CLASS_COLOUR]);
  return { legendEntries, getColour: (bag) => getClassColour(bag[mode]) };
}

/**
 * @param {RunRecord} run
 * @returns {ColourScale}
 */
function buildErrorScale(run) {
  const isBinary = run.positive != null;
  /** @type {Record<string, string>} */
  const colours = isBinary ? BINARY_OUTCOME_COLOURS : OUTCOME_COLOURS;
  /** @param {Bag} bag */
  const classifyOutcome = ({ label, prediction }) => {
    const isCorrect = label === prediction;
    if (!isBinary) return isCorrect ? "Right" : "Wrong";
    return `${isCorrect ? "True" : "False"} ${prediction === run.positive ? "positive" : "negative"}`;
  };
  return { legendEntries: Object.entries(colours), getColour: (bag) => colours[classifyOutcome(bag)] };
}
