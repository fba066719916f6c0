// The Search screen's parameters.

/** @import { Values } from "./state.js" */
/** @import { TableOverview } from "./types.js" */

import { defineFilters } from "./filters.js";
import { defineBoundingBox, defineChoice, defineInteger, defineText, makePrivate } from "./parameters.js";

/** @typedef {ReturnType<typeof defineSearchParameters>} SearchSchema */
/** @typedef {Values<SearchSchema>} SearchValues */

export const PAGE_SIZE = 60;
export const MAX_RESULTS = 1000; // the service's limit on `k`
export const MAX_PAGE_COUNT = Math.ceil(MAX_RESULTS / PAGE_SIZE);
/** A search has at most one query, so a new query is applied on top of this. */
export const NO_QUERY = { text: null, id: null, photo: null, photoKey: null };

/**
 * @param {TableOverview[]} tables
 * @param {string} defaultName
 */
export function defineTable(tables, defaultName) {
  return defineChoice(
    tables.map(({ name }) => name),
    defaultName,
  );
}

/**
 * @param {TableOverview[]} tables
 * @param {TableOverview} table
 */
export function defineSearchParameters(tables, table) {
  return {
    table: defineTable(tables, tables[0].name),
    set: defineChoice(
      table.vector_sets.map(({ name }) => name),
      null,
    ),
    text: defineText(),
    id: defineText(),
    photo: defineText(), // the file name of a query photo
    photoKey: makePrivate(defineText()), // its key in query-photos.js
    filters: defineFilters(table),
    bbox: defineBoundingBox(),
    pageCount: makePrivate(defineInteger({ min: 1, max: MAX_PAGE_COUNT, defaultValue: 1 })),
  };
}

/**
 * @param {TableOverview} table
 * @param {string | null} name Null selects the default vector set, if the table has any.
 */
export const findVectorSet = (table, name) =>
  table.vector_sets.find((set) => set.name === name) ?? table.vector_sets.at(0);
