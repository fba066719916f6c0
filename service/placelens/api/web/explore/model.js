// Explore's parameters, and the requests that follow from them.

/** @import { AreaSelection, ExploreOptions, Filter, Point } from "./types.js" */
/** @import { Parameter } from "../parameters.js" */
/** @import { TableOverview } from "../types.js" */
/** @import { Values } from "../state.js" */

import { defineBoundingBox, defineChoice, defineInteger, defineJson } from "../parameters.js";
import { ScreenState } from "../state.js";
import { showToast } from "../ui.js";

export const HEXAGONS = "hexagons";
// The service's limits.
export const MAX_LASSO_POINTS = 100;
const MAX_LIST_LENGTH = 256;
const MAX_FILTERS = 8;

/** @param {unknown} value */
const isText = (value) => typeof value === "string";

/**
 * @param {unknown} value
 * @param {(item: any) => boolean} isValidItem
 */
const isList = (value, isValidItem, minLength = 1, maxLength = MAX_LIST_LENGTH) =>
  Array.isArray(value) && value.length >= minLength && value.length <= maxLength && value.every(isValidItem);

/** @param {any} filter */
const hasValidCondition = (filter) =>
  "classes" in filter
    ? Object.keys(filter).length === 2 && isList(filter.classes, (item) => item === null || isText(item))
    : Object.keys(filter).length === 3 &&
      [filter.low, filter.high].every((limit) => limit === null || Number.isFinite(limit));

/**
 * @param {Parameter<string>} table
 * @param {ExploreOptions} options
 */
function defineParameters(table, options) {
  const columnNames = options.columns.map(({ name }) => name);
  const areaChoices = listAreaChoices(options);
  return {
    table,
    column: defineChoice(columnNames, null),
    kind: defineChoice(/** @type {const} */ (["numbers", "classes"]), null),
    by: defineChoice(areaChoices, areaChoices[0] ?? HEXAGONS),
    projection: defineChoice(options.projections, options.projections[0] ?? ""),
    view: defineBoundingBox(),
    areas: defineJson({
      defaultValue: /** @type {AreaSelection | null} */ (null),
      expected: "a list of this table's regions or hexagons",
      isValid: ({ column, ids }) =>
        column === null
          ? isList(ids, (id) => isText(id) && /^[0-9a-f]{15}$/.test(id))
          : options.regions.includes(column) && isList(ids, isText),
    }),
    lasso: defineJson({
      defaultValue: /** @type {Point[] | null} */ (null),
      expected: `3 to ${MAX_LASSO_POINTS} points in this table's projection`,
      isValid: (points) =>
        options.projections.length > 0 &&
        isList(points, (point) => isList(point, Number.isFinite, 2, 2), 3, MAX_LASSO_POINTS),
    }),
    filters: defineJson({
      defaultValue: /** @type {Filter[]} */ ([]),
      expected: "a list of classes or ranges of this table's columns",
      isValid: (filters) =>
        isList(
          filters,
          (item) => columnNames.includes(item.column) && hasValidCondition(item),
          0,
          MAX_FILTERS,
        ),
    }),
    photos: defineJson({
      defaultValue: /** @type {string[]} */ ([]),
      expected: "a list of ids",
      isValid: (ids) => isList(ids, isText, 0),
    }),
    page: defineInteger({ min: 1, max: 1e9, defaultValue: 1 }),
  };
}

/** @typedef {Values<ReturnType<typeof defineParameters>>} ExploreValues */

/** @param {ExploreOptions} options */
export const listAreaChoices = (options) => [
  ...options.regions,
  ...(options.has_positions ? [HEXAGONS] : []),
];

/**
 * Returns `items` without `item` if it is there, and otherwise with it.
 * @template T
 * @param {T[]} items
 * @param {T} item
 */
export function toggleItem(items, item) {
  if (items.includes(item)) return items.filter((other) => other !== item);
  if (items.length < MAX_LIST_LENGTH) return [...items, item];
  showToast(`At most ${MAX_LIST_LENGTH} can be selected one by one.`, "error");
  return items;
}

export class ExploreModel {
  /**
   * @param {TableOverview} table
   * @param {Parameter<string>} tableParameter
   * @param {ExploreOptions} options
   * @param {AbortSignal} signal
   */
  constructor(table, tableParameter, options, signal) {
    this.table = table;
    this.options = options;
    this.signal = signal;
    this.state = new ScreenState(defineParameters(tableParameter, options), signal);
  }

  get values() {
    return this.state.values;
  }

  /** The ways to treat the colour column, the default first. */
  get kinds() {
    return this.options.columns.find(({ name }) => name === this.values.column)?.kinds ?? [];
  }

  get kind() {
    return this.kinds.find((kind) => kind === this.values.kind) ?? this.kinds[0] ?? "numbers";
  }

  /** The filter on the colour column. */
  get columnFilter() {
    return this.values.filters.find(({ column }) => column === this.values.column);
  }

  /** The filters on all other columns. */
  get otherFilters() {
    return this.values.filters.filter((filter) => filter !== this.columnFilter);
  }

  get hasSelection() {
    const { areas, lasso, filters, photos } = this.values;
    return Boolean(areas || lasso || filters.length || photos.length);
  }

  /**
   * Calls `listener` now, and after each change of a parameter other than the table.
   * @param {() => void} listener
   */
  observeValues(listener) {
    const names = /** @type {(keyof ExploreValues)[]} */ (Object.keys(this.values));
    this.state.subscribe(
      names.filter((name) => name !== "table"),
      listener,
    );
    listener();
  }

  /**
   * Changes the selection, and returns to the first page of photos.
   * @param {Partial<ExploreValues>} change
   */
  updateSelection(change) {
    this.state.update({ ...change, page: 1 });
  }

  /** @param {Filter | null} filter Replaces the filter on the colour column. */
  setColumnFilter(filter) {
    const filters = filter ? [...this.otherFilters, filter] : this.otherFilters;
    if (filters.length <= MAX_FILTERS) this.updateSelection({ filters });
    else showToast(`At most ${MAX_FILTERS} columns can filter a selection.`, "error");
  }

  /**
   * Returns `table` and `selection`. A view passes `overrides` to leave out its own part of the selection,
   * so that it still shows what else can be selected.
   * @param {Partial<ExploreValues>} [overrides]
   */
  buildSelectionRequest(overrides = {}) {
    const { areas, lasso, projection, filters, photos } = { ...this.values, ...overrides };
    const selection = {
      filters: areas?.column ? [...filters, { column: areas.column, classes: areas.ids }] : filters,
      hexagons: areas?.column === null ? areas.ids : [],
      lasso: lasso && { projection, points: lasso },
      ids: photos,
    };
    return { table: this.table.name, selection };
  }

  /**
   * Like `buildSelectionRequest`, with the colour column.
   * @param {Partial<ExploreValues>} overrides
   */
  buildColumnRequest(overrides) {
    return { ...this.buildSelectionRequest(overrides), column: this.values.column, kind: this.kind };
  }
}
