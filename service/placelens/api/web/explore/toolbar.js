// The controls above the views: what to colour by, the parts of the selection, and what to do with it.

/** @import { ExploreModel } from "./model.js" */
/** @import { Filter } from "./types.js" */
/** @import { Settings } from "../types.js" */

import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { buildScreenUrl, navigateTo } from "../state.js";
import { createChip, createSegmentedControl, createSelect } from "../ui.js";
import { describeRange } from "./distribution.js";
import { ViewLoader } from "./loader.js";
import { listAreaChoices } from "./model.js";
import { sendToReview, showSaveDialog } from "./save.js";

const COUNT_CHOICE = "Number of photos";
const MAX_NAMED_VALUES = 3;
const NO_REGIONS_HINT = "To map by region, add a table of polygons and join it with --within.";

/**
 * @param {ExploreModel} model
 * @param {string[]} tableNames
 */
export function createControls(model, tableNames) {
  const { state, options, table } = model;
  const columnNames = options.columns.map(({ name }) => name);
  const areaChoices = listAreaChoices(options);
  const columnSelect = createSelect("Colour by", [COUNT_CHOICE, ...columnNames], null, (name) =>
    state.update({ column: columnNames.includes(name) ? name : null, kind: null }),
  );
  const areaSelect = createSelect("Areas", areaChoices, null, (by) => state.update({ by }));
  const projectionSelect = createSelect("Projection", options.projections, null, (projection) =>
    model.updateSelection({ projection, lasso: null }),
  );
  const kindControl = createElement("span");
  // The selects are updated in place, because replacing one would take the keyboard's focus from it.
  model.observeValues(() => {
    const { column, by, projection } = model.values;
    setSelectValue(columnSelect, column ?? COUNT_CHOICE);
    setSelectValue(areaSelect, by);
    setSelectValue(projectionSelect, projection);
    kindControl.hidden = model.kinds.length < 2;
    setChildren(
      kindControl,
      createSegmentedControl("Treat as", { numbers: "Numbers", classes: "Classes" }, model.kind, (kind) =>
        state.update({ kind }),
      ),
    );
  });
  return [
    tableNames.length > 1 &&
      createSelect("Table", tableNames, table.name, (name) =>
        navigateTo(buildScreenUrl("explore", { table: name })),
      ),
    columnSelect,
    kindControl,
    areaChoices.length > 1 && areaSelect,
    options.has_positions && !options.regions.length && createElement("span.muted", NO_REGIONS_HINT),
    options.projections.length > 1 && projectionSelect,
  ];
}

/**
 * @param {HTMLElement} label
 * @param {string} value
 */
function setSelectValue(label, value) {
  for (const select of label.querySelectorAll("select")) select.value = value;
}

/**
 * @param {ExploreModel} model
 * @param {Settings} settings
 */
export function createActions(model, settings) {
  if (settings.read_only) {
    return createElement("span.actions.muted", "The service is read-only, so a selection cannot be saved.");
  }
  const buttons = [
    createElement("button", { onclick: () => showSaveDialog(model) }, "Save as column"),
    createElement("button.primary", { onclick: () => sendToReview(model) }, "Send to Review"),
  ];
  model.observeValues(() => {
    for (const button of buttons) {
      button.disabled = !model.hasSelection;
      button.title = model.hasSelection ? "" : "Select some photos first";
    }
  });
  return createElement(".row.actions", buttons);
}

/**
 * Returns a chip for each part of the selection, and the number of selected photos.
 * @param {ExploreModel} model
 */
export function createSelectionBar(model) {
  const count = createElement("span");
  const status = createElement("p.selection-count", { role: "status" }, count);
  const chips = createElement(".row.grow");
  /** @type {ViewLoader<object, {total: number}>} */
  const loader = new ViewLoader({
    element: status,
    route: "rows",
    signal: model.signal,
    render: ({ total }) =>
      setChildren(count, `${formatCount(total)} of ${formatCount(model.table.rows, "photo")} selected`),
  });
  model.observeValues(() => {
    setChildren(chips, createChips(model));
    if (model.hasSelection) return loader.loadData({ ...model.buildSelectionRequest(), k: 1 });
    loader.cancelRequest();
    setChildren(count, formatCount(model.table.rows, "photo"));
  });
  return createElement(".row.selection-bar", chips, status);
}

/** @param {ExploreModel} model */
function createChips(model) {
  if (!model.hasSelection) {
    const firstStep = model.options.extent ? " Click an area to start." : "";
    return createElement("span.muted", `Select in any view to filter the others.${firstStep}`);
  }
  const { areas, lasso, filters, photos } = model.values;
  /**
   * @param {string} text
   * @param {Parameters<ExploreModel["updateSelection"]>[0]} removal
   */
  const createPart = (text, removal) =>
    createChip(createElement("span", { title: text }, text), () => model.updateSelection(removal));
  const clearAll = () => model.updateSelection({ areas: null, lasso: null, filters: [], photos: [] });
  return [
    areas &&
      createPart(
        areas.column === null
          ? formatCount(areas.ids.length, "hexagon")
          : describeFilter({ column: areas.column, classes: areas.ids }),
        { areas: null },
      ),
    lasso && createPart("Part of the projection", { lasso: null }),
    filters.map((filter) =>
      createPart(describeFilter(filter), {
        filters: filters.filter(({ column }) => column !== filter.column),
      }),
    ),
    photos.length > 0 && createPart(formatCount(photos.length, "ticked photo"), { photos: [] }),
    createElement("button", { onclick: clearAll }, "Clear"),
  ];
}

/** @param {Filter} filter */
function describeFilter(filter) {
  if (!("classes" in filter)) return `${filter.column}: ${describeRange(filter)}`;
  const names = filter.classes.slice(0, MAX_NAMED_VALUES).map((name) => name ?? "no value");
  const moreCount = filter.classes.length - names.length;
  return `${filter.column}: ${names.join(", ")}${moreCount ? ` and ${moreCount} more` : ""}`;
}
