// The Explore screen: a map, a projection, a column's distribution and photos, which filter each other.

/** @import { ExploreOptions } from "./types.js" */
/** @import { ScreenContext, Settings } from "../types.js" */

import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { defineChoice } from "../parameters.js";
import { readParameter } from "../state.js";
import { createCommand, createMessage } from "../ui.js";
import { Choropleth } from "./choropleth.js";
import { DistributionView } from "./distribution.js";
import { PhotoGrid } from "./grid.js";
import { ExploreModel } from "./model.js";
import { ProjectionPlot } from "./projection.js";
import { createActions, createControls, createSelectionBar } from "./toolbar.js";

/** @param {ScreenContext} context */
export async function renderExploreScreen({ store, settings, signal }) {
  const tables = store.tables.filter(({ columns, rows }) => "uri" in columns && rows > 0);
  const tableNames = tables.map(({ name }) => name);
  if (!tables.length) {
    const hint = createElement("p", "Embed some into this store, then reload.");
    return createMessage("photo", "There are no photos yet", hint, createCommand(settings, "embed PHOTOS"));
  }
  const tableParameter = defineChoice(tableNames, tableNames.includes("photos") ? "photos" : tableNames[0]);
  // The other parameters can be validated only once the table's options are known.
  const tableName = readParameter("table", tableParameter);
  /** @type {ExploreOptions} */
  const options = await getJson("explore", { table: tableName }, signal);
  const model = new ExploreModel(tables[tableNames.indexOf(tableName)], tableParameter, options, signal);
  return createElement(
    ".explore",
    createElement(".row", createControls(model, tableNames), createActions(model, settings)),
    createSelectionBar(model),
    createElement(
      ".linked-views",
      options.extent ? new Choropleth(model, settings).element : createMissingMapPanel(),
      createProjectionPanel(model, settings),
      new DistributionView(model).element,
      new PhotoGrid(model).element,
    ),
  );
}

function createMissingMapPanel() {
  const hint = "A map needs geotags, a manifest with latitude and longitude, or a joined table of regions.";
  return createElement(
    ".map.missing-map",
    createMessage("layers", "No photo has a position", createElement("p", hint)),
  );
}

/**
 * @param {ExploreModel} model
 * @param {Settings} settings
 */
function createProjectionPanel(model, settings) {
  const { options, table } = model;
  const hasProjection = options.projections.length > 0;
  const hint = hasProjection && createElement("span.muted", "Draw around similar photos");
  const header = createElement("header", createElement("h2", "Projection"), hint);
  if (hasProjection)
    return createElement("section.panel.projection-panel", header, new ProjectionPlot(model).element);
  const tableOption = table.name === "photos" ? "" : ` --table ${table.name}`;
  return createElement(
    "section.panel.projection-panel.missing-projection",
    header,
    createElement("p.muted", "It places similar photos near each other. To compute it, run this and reload:"),
    !table.vector_sets.length && createCommand(settings, `embed${tableOption}`),
    createCommand(settings, `cluster-photos${tableOption}`),
  );
}
