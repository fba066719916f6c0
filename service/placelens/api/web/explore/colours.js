// Colour scales for aggregated values, and their legends.

/** @import { GroupValues } from "./types.js" */

import { createElement } from "../dom.js";
import { formatPercent } from "../format.js";

// The Okabe-Ito palette, which is colour-blind safe. Further classes get evenly spread hues.
const CLASS_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#0072b2", "#d55e00", "#f0e442"];
const GOLDEN_ANGLE = 137.508;
export const OTHER_CLASS_COLOUR = "#8c6d5a";
export const NO_VALUE_COLOUR = "#98a2ab"; // of selected photos that all lack a value
const RAMP_STOPS = [
  [226, 240, 163],
  [142, 211, 180],
  [58, 175, 195],
  [34, 116, 180],
  [45, 58, 160],
];
const RAMP_LEVELS = 32;
const RAMP = Array.from({ length: RAMP_LEVELS }, (_, level) => {
  const position = (level / (RAMP_LEVELS - 1)) * (RAMP_STOPS.length - 1);
  const index = Math.min(Math.floor(position), RAMP_STOPS.length - 2);
  const channels = RAMP_STOPS[index].map((start, channel) =>
    Math.round(start + (position - index) * (RAMP_STOPS[index + 1][channel] - start)),
  );
  return `rgb(${channels.join(" ")})`;
});
const OUTLIER_FRACTION = 0.02; // of the values at each end, which share the end's colour
const numberFormat = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

/**
 * Rounds to three digits or to a whole number. A four-digit number, which may be a year, has no comma.
 * @param {number} number
 */
export function formatNumber(number) {
  const text = numberFormat.format(number);
  return Math.abs(number) < 10_000 ? text.replace(",", "") : text;
}

/** @param {number} index */
export const getClassColour = (index) =>
  CLASS_COLOURS[index] ?? `hsl(${(index * GOLDEN_ANGLE + 20) % 360} 52% ${[38, 70, 54][index % 3]}%)`;

/**
 * @param {GroupValues} data
 * @param {number} value
 */
export function formatMeasure({ measure, classes }, value) {
  if (measure === "mode") return classes[value] ?? "other classes";
  return measure === "share" ? formatPercent(value, 0) : formatNumber(value);
}

/**
 * @param {GroupValues["measure"]} measure
 * @param {{column: string | null, share_of?: (string | null)[] | null}} request
 */
export function describeMeasure(measure, { column, share_of }) {
  return {
    count: "Number of photos",
    mean: `Mean ${column}`,
    mode: `Most frequent ${column}`,
    share: `Share with ${column} ${share_of?.map((name) => name ?? "missing").join(" or ")}`,
  }[measure];
}

/**
 * Returns the colour of each value, and a legend unless the colours are the classes'.
 * @param {GroupValues} data
 * @returns {{getColour: (value: number | null) => string, legend: HTMLElement | null}}
 */
export function buildColourScale(data) {
  if (data.measure === "mode") {
    const colours = [...data.classes.map((_, index) => getClassColour(index)), OTHER_CLASS_COLOUR];
    return { getColour: (value) => (value === null ? NO_VALUE_COLOUR : colours[value]), legend: null };
  }
  const sorted = Float64Array.from(data.values.filter((value) => value !== null)).sort();
  const outlierCount = Math.floor(sorted.length * OUTLIER_FRACTION);
  const hasSpread = sorted[outlierCount] < sorted[sorted.length - 1 - outlierCount];
  const low = sorted[hasSpread ? outlierCount : 0];
  const high = sorted[sorted.length - 1 - (hasSpread ? outlierCount : 0)];
  const transform = data.measure === "count" ? Math.log : Number;
  /** @param {number | null} value */
  const getColour = (value) => {
    if (value === null) return NO_VALUE_COLOUR;
    const fraction =
      high > low ? (transform(value) - transform(low)) / (transform(high) - transform(low)) : 0.5;
    return RAMP[Math.round(Math.max(0, Math.min(1, fraction)) * (RAMP_LEVELS - 1))];
  };
  if (!sorted.length) return { getColour, legend: null };
  const background = high > low ? `linear-gradient(to right, ${RAMP.join()})` : getColour(low);
  const legend = createElement(
    ".ramp",
    createElement("span", low > sorted[0] && "≤ ", formatMeasure(data, low)),
    createElement("i", { style: { background } }),
    high > low && createElement("span", high < sorted[sorted.length - 1] && "≥ ", formatMeasure(data, high)),
  );
  return { getColour, legend };
}
