// The types of a screen's parameters: how each is parsed from a link, validated and written to one.

/**
 * @template T
 * @typedef {object} Parameter
 * @property {T} defaultValue Applies if the link omits the parameter, and is omitted from links.
 * @property {string} expected Completes "... must be" in the message for an invalid value.
 * @property {(text: string) => T | undefined} parse Returns undefined or throws if `text` is invalid. Only
 *   the message of a LinkError is shown.
 * @property {(value: any) => string} format
 * @property {boolean} [isPrivate] Whether the value is stored in the history entry and not in the link.
 */

/** @typedef {[west: number, south: number, east: number, north: number]} BoundingBox */

const MAX_LISTED_OPTIONS = 10;

/** @returns {Parameter<string | null>} */
export function defineText() {
  return { defaultValue: null, expected: "a text", parse: (text) => text, format: String };
}

/**
 * @template {string} T
 * @template {T | null} D
 * @param {readonly T[]} options
 * @param {D} defaultValue
 * @returns {Parameter<T | D>}
 */
export function defineChoice(options, defaultValue) {
  const listed = options.slice(0, MAX_LISTED_OPTIONS).join(", ");
  const suffix =
    options.length > MAX_LISTED_OPTIONS ? ` and ${options.length - MAX_LISTED_OPTIONS} more` : "";
  return {
    defaultValue,
    expected: options.length ? `one of ${listed}${suffix}` : "omitted, because this store has none",
    parse: (text) => options.find((option) => option === text),
    format: String,
  };
}

/**
 * @template {number | null} D
 * @param {{min: number, max: number, defaultValue: D}} options
 * @returns {Parameter<number | D>}
 */
export function defineInteger({ min, max, defaultValue }) {
  return {
    defaultValue,
    expected: `a whole number from ${min} to ${max}`,
    parse: (text) => (/^-?\d+$/.test(text) && min <= +text && +text <= max ? +text : undefined),
    format: String,
  };
}

/**
 * West exceeds east if the box crosses the antimeridian.
 * @returns {Parameter<BoundingBox | null>}
 */
export function defineBoundingBox() {
  return {
    defaultValue: null,
    expected: "four numbers in degrees: west, south, east, north",
    parse(text) {
      const numbers = text.split(",").map((part) => (part.trim() ? Number(part) : Number.NaN));
      const [west, south, east, north] = numbers;
      const areLongitudesValid = Math.abs(west) <= 180 && Math.abs(east) <= 180;
      const areLatitudesValid = -90 <= south && south <= north && north <= 90;
      const isValid = numbers.length === 4 && areLongitudesValid && areLatitudesValid;
      return isValid ? [west, south, east, north] : undefined;
    },
    format: (box) => box.join(),
  };
}

/**
 * @template T
 * @param {{defaultValue: T, expected: string, isValid: (value: any) => boolean}} options
 * @returns {Parameter<T>}
 */
export function defineJson({ defaultValue, expected, isValid }) {
  return {
    defaultValue,
    expected,
    parse(text) {
      const value = JSON.parse(text);
      return isValid(value) ? value : undefined;
    },
    format: (value) => JSON.stringify(value),
  };
}

/**
 * Stores `parameter` in the history entry. It survives Back, Forward and reload, but a link omits it.
 * @template T
 * @param {Parameter<T>} parameter
 * @returns {Parameter<T>}
 */
export function makePrivate(parameter) {
  return { ...parameter, isPrivate: true };
}
