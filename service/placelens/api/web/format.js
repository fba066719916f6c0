// Formats numbers and column values as text.

/** @import { Value } from "./types.js" */

import { stringifyJson } from "./json.js";

const MAX_FLOAT32_DIGITS = 9;
const EXACT_DIGITS = 12; // a value with no more digits than this, such as 1234567.125, is shown as it is

/**
 * @param {number} count
 * @param {string} [noun] The singular. The plural appends an "s".
 */
export function formatCount(count, noun) {
  const digits = count.toLocaleString("en");
  if (!noun) return digits;
  return count === 1 ? `${digits} ${noun}` : `${digits} ${noun}s`;
}

/** @param {number | null | undefined} fraction */
export const formatPercent = (fraction, digits = 1) =>
  fraction == null ? "–" : `${(100 * fraction).toFixed(digits)}%`;

/** @param {number | null | undefined} number */
export const formatDecimal = (number) => (number == null ? "–" : number.toFixed(3));

/**
 * Returns the number with the fewest digits that rounds to the same float32 as `number`.
 * @param {number} number
 */
export function shortenFloat32(number) {
  for (let precision = 1; precision <= MAX_FLOAT32_DIGITS; precision++) {
    const candidate = Number(number.toPrecision(precision));
    if (Math.fround(candidate) === Math.fround(number)) return candidate;
  }
  return number;
}

/**
 * Returns a column's value with all of its digits. A float32 value is shown as 0.1, not 0.10000000149011612.
 * @param {Value} value
 */
export function formatValue(value) {
  if (typeof value === "object") return stringifyJson(value);
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  const isWidenedFloat32 = Math.fround(value) === value && Number(value.toPrecision(EXACT_DIGITS)) !== value;
  return String(isWidenedFloat32 ? shortenFloat32(value) : value);
}
