// A run's bags on a map, and the selected bag's photos in order of attention.

/** @import { RunState } from "./run.js" */
/** @import { Bag, RowPage, RunRecord } from "./run-types.js" */
/** @import { Row, Settings } from "./types.js" */

import { buildRunPath, getJson } from "./api.js";
import { buildColourScale, formatOutcome } from "./bag-colours.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";
import { MapView } from "./map.js";
import { createPager, getPageRange } from "./pager.js";
import { createRowGrid, getRowNoun } from "./run-photos.js";
import {
  cancelLoad,
  createMessage,
  createSegmentedControl,
  createSkeleton,
  createSpinner,
  loadContent,
} from "./ui.js";

/** @typedef {{geometry: import("geojson").Geometry | null, properties: Bag}} BagFeature */

const COLOUR_TITLES = { errors: "Errors", label: "Label", prediction: "Prediction" };

/**
 * @param {RunRecord} run
 * @param {Bag} bag
 */
const describeBag = (run, bag) =>
  `Label ${formatOutcome(run, bag.label)}, predicted ${formatOutcome(run, bag.prediction)}`;

/**
 * @param {RunRecord} run
 * @param {Settings} settings
 * @param {RunState} state
 */
export function createBagPanel(run, settings, state) {
  const section = createElement("section.panel.bags");
  loadContent(section, createSpinner("Drawing the map"), async (signal) => {
    /** @type {{features: BagFeature[]}} */
    const { features } = await getJson(buildRunPath(run.name, "/map"), null, signal);
    const unlocatedCount = features.filter(({ geometry }) => !geometry).length;
    const hasMap = unlocatedCount < features.length;
    const hint = hasMap
      ? createMessage(
          "photo",
          "Click the map",
          createElement(
            "p",
            `The photos of a ${run.task.bag} open here.`,
            unlocatedCount > 0 && ` ${formatCount(unlocatedCount, "bag")} could not be placed.`,
          ),
        )
      : createElement("p.muted", "These bags have no shapes or positions, so there is no map.");
    const photoPanel = createElement(".photos");
    function showSelectedBag() {
      const id = state.values.bag;
      const bag = features.find(({ properties }) => properties.id === id)?.properties;
      cancelLoad(photoPanel);
      if (id === null) setChildren(photoPanel, hint);
      else loadContent(photoPanel, createSkeleton(6), (signal) => renderBag(run, id, bag, state, signal));
    }
    showSelectedBag();
    state.subscribe(["bag", "bagPage"], showSelectedBag);
    return [hasMap && createBagMap(run, settings, features, state), photoPanel];
  });
  return section;
}

/**
 * @param {RunRecord} run
 * @param {Settings} settings
 * @param {BagFeature[]} features
 * @param {RunState} state
 */
function createBagMap(run, settings, features, state) {
  const located = features.flatMap(({ geometry, properties: bag }) => (geometry ? [{ geometry, bag }] : []));
  const bags = located.map(({ bag }) => bag);
  const controls = createElement("div");
  const legend = createElement(".legend");
  const map = new MapView(settings, { controls, onpick: (bag) => state.update({ bag, bagPage: 1 }) });
  map.element.append(legend);

  function applyColours() {
    const mode = state.values.colour;
    const { legendEntries, getColour } = buildColourScale(run, bags, mode);
    setChildren(
      controls,
      createSegmentedControl("Colour by", COLOUR_TITLES, mode, (colour) => state.update({ colour })),
    );
    setChildren(
      legend,
      legendEntries.map(([text, background]) =>
        createElement("span", createElement("i", { style: { background } }), text),
      ),
    );
    map.setItems(
      located.map(({ geometry, bag }) => ({
        geometry,
        id: bag.id,
        title: `${bag.id}\n${describeBag(run, bag)}`,
        colour: getColour(bag),
      })),
    );
  }
  applyColours();
  map.fitToContent();
  map.selectItem(state.values.bag);
  state.subscribe(["colour"], applyColours);
  state.subscribe(["bag"], () => map.selectItem(state.values.bag));
  return map.element;
}

/**
 * @param {RunRecord} run
 * @param {string} id
 * @param {Bag | undefined} bag Undefined if the bag has no held-out prediction.
 * @param {RunState} state
 * @param {AbortSignal} signal
 */
async function renderBag(run, id, bag, state, signal) {
  const page = state.values.bagPage;
  const path = buildRunPath(run.name, "/bag");
  /** @type {RowPage[]} */
  const [{ total, rows }, topPage] = await Promise.all([
    getJson(path, { id, ...getPageRange(page) }, signal),
    getJson(path, { id, k: 1 }, signal), // the bars of every page share one scale
  ]);
  const maxWeight = topPage.rows[0].weight;
  /** @param {Row} row */
  const createAttention = (row) =>
    maxWeight !== null && [
      createElement(".bar", { style: { "--fraction": row.weight / maxWeight } }),
      createElement("figcaption.metadata", `Attention ${formatPercent(row.weight)}`),
    ];
  const confidence = bag?.confidence == null ? "" : ` (${formatPercent(bag.confidence, 0)})`;
  return [
    createElement("h3", `${run.task.bag} ${id}`),
    createElement(
      "p",
      bag && `${describeBag(run, bag)}${confidence}. `,
      maxWeight === null ? "This run pools without attention." : "Most attention first.",
    ),
    createPager({ page, total, noun: getRowNoun(run), onchange: (bagPage) => state.update({ bagPage }) }),
    createRowGrid(run, rows, createAttention),
  ];
}
