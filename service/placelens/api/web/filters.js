// Filters: their operators, their validation in a link, and their translation to SQL.

/** @import { Parameter } from "./parameters.js" */
/** @import { ColumnType, TableOverview } from "./types.js" */

import { shortenFloat32 } from "./format.js";
import { defineJson } from "./parameters.js";
import { quoteIdentifier, quoteText } from "./sql.js";
import { LinkError } from "./state.js";

/** @typedef {[column: string, operator: string, value: string] | [sql: string]} Filter */

/** @type {Record<ColumnType, string[]>} */
export const OPERATORS_BY_TYPE = {
  text: ["is", "is not", "contains", "is empty", "is not empty"],
  number: ["is", "is not", "is at least", "is at most", "is empty", "is not empty"],
  date: ["is from", "is before", "is empty", "is not empty"],
  boolean: ["is true", "is false", "is empty", "is not empty"],
  other: ["is empty", "is not empty"],
};
/** @type {Record<string, string>} */
const UNARY_SQL = {
  "is empty": "IS NULL",
  "is not empty": "IS NOT NULL",
  "is true": "IS TRUE",
  "is false": "IS FALSE",
};
const NUMBER_PATTERN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const DATE_PATTERN = /^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?$/;

/** @param {string} operator */
export const isUnaryOperator = (operator) => Object.hasOwn(UNARY_SQL, operator);

/**
 * Returns why `filter` cannot apply to `table`, or null if it can. The service validates SQL.
 * @param {TableOverview} table
 * @param {Filter} filter
 */
export function findFilterError(table, filter) {
  if (filter.length === 1) return null;
  const [column, operator, value] = filter;
  if (!Object.hasOwn(table.columns, column)) return `The table “${table.name}” has no column “${column}”.`;
  const type = table.columns[column];
  if (!OPERATORS_BY_TYPE[type].includes(operator)) return `“${operator}” does not apply to “${column}”.`;
  if (isUnaryOperator(operator)) return null;
  if (type === "number" && !(NUMBER_PATTERN.test(value) && Number.isFinite(Number(value)))) {
    return `“${column}” needs a number, such as 12 or 0.5, not “${value}”.`;
  }
  if (type === "date" && !isValidDate(value)) {
    return `“${column}” needs a date, such as 2020-12-31, not “${value}”.`;
  }
  return null;
}

/** @param {string} text */
function isValidDate(text) {
  const isoText = text.replace(" ", "T");
  // Date accepts 30 February as a day in March, so the parsed value is compared with the text.
  const date = new Date(text.includes(" ") ? `${isoText}Z` : isoText);
  return DATE_PATTERN.test(text) && Boolean(date.toJSON()?.startsWith(isoText));
}

/** @param {unknown} value */
const isFilter = (value) =>
  Array.isArray(value) && [1, 3].includes(value.length) && value.every((part) => typeof part === "string");

/**
 * @param {TableOverview} table
 * @returns {Parameter<Filter[]>}
 */
export function defineFilters(table) {
  return defineJson({
    defaultValue: /** @type {Filter[]} */ ([]),
    expected: "a list of filters. The link may have been cut short when it was copied",
    isValid(filters) {
      if (!Array.isArray(filters) || !filters.every(isFilter)) return false;
      for (const filter of filters) {
        const error = findFilterError(table, filter);
        if (error) throw new LinkError(`One of the link's filters does not apply. ${error}`);
      }
      return true;
    },
  });
}

/**
 * Returns the SQL literals, in ascending order, of the stored values that the number `text` stands for.
 * The float32 value 0.1 is stored, or compared, as the float64 value 0.10000000149011612.
 * @param {string} text
 */
function buildNumberLiterals(text) {
  if (/^[+-]?\d+$/.test(text)) return [text]; // a conversion to a number would round a big integer
  const number = Number(text);
  const float32 = Math.fround(number);
  const hasFloat32Form = Number.isFinite(float32) && shortenFloat32(float32) === number;
  const numbers = hasFloat32Form ? [Math.min(number, float32), Math.max(number, float32)] : [number];
  return numbers.map((value) => value.toExponential()); // without an exponent, SQL reads a decimal
}

/**
 * @param {TableOverview} table
 * @param {Filter} filter
 */
function buildCondition(table, filter) {
  if (filter.length === 1) return filter[0];
  const [column, operator, value] = filter;
  const type = table.columns[column];
  const name = quoteIdentifier(column);
  if (type === "text" && operator === "is empty") return `coalesce(${name}, '') = ''`;
  if (type === "text" && operator === "is not empty") return `${name} <> ''`;
  if (isUnaryOperator(operator)) return `${name} ${UNARY_SQL[operator]}`;
  const literals = type === "number" ? buildNumberLiterals(value) : [quoteText(value)];
  switch (operator) {
    case "is":
      return `${name} IN (${literals.join(", ")})`;
    case "is not":
      return `${name} IS NULL OR ${name} NOT IN (${literals.join(", ")})`;
    case "contains":
      return `contains(lower(${name}), lower(${literals[0]}))`;
    case "is at most":
      return `${name} <= ${literals.at(-1)}`;
    case "is before":
      return `${name} < ${literals[0]}`;
    default: // "is at least" and "is from"
      return `${name} >= ${literals[0]}`;
  }
}

/**
 * Returns the SQL condition that all of `filters` hold, or null if there are none.
 * @param {TableOverview} table
 * @param {Filter[]} filters
 */
export const buildWhereClause = (table, filters) =>
  filters.map((filter) => `(${buildCondition(table, filter)})`).join(" AND ") || null;
