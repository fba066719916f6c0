// The map: a colour for each region or hexagon in view. A click selects an area.

/** @import { Areas, Outlines } from "./types.js" */
/** @import { ExploreModel } from "./model.js" */
/** @import { Settings } from "../types.js" */

import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { MapViewport, toLatLngBounds } from "../map.js";
import * as L from "../vendor/leaflet/leaflet-src.esm.js";
import { getThemeColour } from "../viewport.js";
import { buildColourScale, describeMeasure, formatMeasure, NO_VALUE_COLOUR } from "./colours.js";
import { ViewLoader } from "./loader.js";
import { toggleItem } from "./model.js";

const PIXELS_PER_HEXAGON = 110; // at least
const MAX_AREAS = 3000; // the service's limit
const MAX_BORDER_WIDTH = 0.8; // pixels
const MIN_BORDERED_WIDTH = 8; // of an area, in pixels. A border would hide the colour of a smaller one.
/** @type {L.FitBoundsOptions} The padding leaves room for the buttons and the legend. */
const EXTENT_FIT = { paddingTopLeft: [36, 44], paddingBottomRight: [48, 84], maxZoom: 16 };

/** @typedef {ReturnType<Choropleth["buildRequest"]>} AreasRequest */

/**
 * Returns each area's rings, in the copy of the world that is nearest to `centreLongitude`.
 * @param {Outlines} outlines
 * @param {number} centreLongitude
 */
function decodeOutlines({ step, rings }, centreLongitude) {
  return rings.map((areaRings) =>
    areaRings.map((differences) => {
      const shift = 360 * Math.round((centreLongitude - differences[0] * step) / 360);
      const points = [];
      for (let index = 0, x = 0, y = 0; index < differences.length; index += 2) {
        x += differences[index];
        y += differences[index + 1];
        points.push(new L.LatLng(y * step, x * step + shift));
      }
      return points;
    }),
  );
}

export class Choropleth {
  #model;
  #viewport;
  /** @type {ViewLoader<AreasRequest, Areas>} */
  #loader;
  #areaLayer = L.featureGroup();
  #selectionLayer = L.layerGroup();
  #legend = createElement(".legend");
  #notice = createElement(".controls.notice", { hidden: true });
  /** @type {{id: string, polygon: L.Polygon}[]} */
  #areas = [];
  /** @type {{data: Areas, request: AreasRequest} | null} What is drawn. */
  #shown = null;
  /** @type {string | null} The `view` parameter that the viewport shows, as text. */
  #shownView = null;

  /**
   * @param {ExploreModel} model
   * @param {Settings} settings
   */
  constructor(model, settings) {
    this.#model = model;
    this.#viewport = new MapViewport(settings, {
      onfit: () => model.state.update({ view: null }, { replace: true }),
      onmove: () => {
        const view = this.#viewport.getBoundingBox();
        this.#shownView = String(view);
        model.state.update({ view }, { replace: true });
      },
    });
    this.element = this.#viewport.element;
    this.element.append(this.#notice, this.#legend);
    this.#loader = new ViewLoader({
      element: this.element,
      route: "areas",
      signal: model.signal,
      render: (data, request) => this.#drawAreas(data, request),
      getCacheFields: () => ({ known_layout: this.#shown?.data.layout }),
    });
    const { leaflet } = this.#viewport;
    leaflet.addLayer(this.#areaLayer).addLayer(this.#selectionLayer);
    leaflet.on("moveend", () => queueMicrotask(() => this.#loadAreas())); // a resize moves twice
    this.#areaLayer.on("click", (event) => this.#toggleArea(this.#findAreaIndex(event)));
    this.#areaLayer.on("mousemove", (event) =>
      this.#viewport.showTooltip(this.#describeArea(this.#findAreaIndex(event)), event.containerPoint),
    );
    this.#areaLayer.on("mouseout", () => this.#viewport.hideTooltip());
    model.observeValues(() => {
      this.#restoreView();
      this.#drawSelection();
      this.#loadAreas();
    });
  }

  buildRequest() {
    const model = this.#model;
    const { areas, by } = model.values;
    const filter = model.columnFilter;
    // Filtered to its selected classes, every area would have one colour. Their share says more.
    const classes = model.kind === "classes" && filter && "classes" in filter ? filter.classes : null;
    const { x: width, y: height } = this.#viewport.leaflet.getSize();
    return {
      ...model.buildColumnRequest({ areas: null, ...(classes && { filters: model.otherFilters }) }),
      share_of: classes,
      bbox: this.#viewport.getBoundingBox(),
      regions: model.options.regions.includes(by) ? by : null,
      max_areas: Math.min(MAX_AREAS, Math.ceil((width * height) / PIXELS_PER_HEXAGON)),
      outlined_hexagons: areas?.column === null ? areas.ids : [],
    };
  }

  #restoreView() {
    const { view } = this.#model.values;
    const box = view ?? this.#model.options.extent;
    if (!box || String(view) === this.#shownView) return;
    this.#shownView = String(view);
    this.#viewport.fitBounds(toLatLngBounds(box), view ? {} : EXTENT_FIT);
  }

  #loadAreas() {
    const { x: width, y: height } = this.#viewport.leaflet.getSize();
    if (width && height) this.#loader.loadData(this.buildRequest());
  }

  /**
   * @param {Areas} data
   * @param {AreasRequest} request
   */
  #drawAreas(data, request) {
    this.#shown = { data, request };
    const { ids, outlines } = data;
    if (ids && outlines) {
      this.#viewport.hideTooltip();
      this.#areaLayer.clearLayers();
      this.#areas = this.#decodeOutlines(outlines).map((rings, index) => ({
        id: ids[index],
        // Each ring is a part, so that the bounds cover all. The even-odd rule still cuts out the holes.
        polygon: L.polygon(
          rings.map((ring) => [ring]),
          { smoothFactor: 0, noClip: true },
        ),
      }));
    }
    const { getColour, legend } = buildColourScale(data);
    const emptyColour = getThemeColour("--surface-inset");
    const borderColour = getThemeColour("--surface");
    const { leaflet, polygonOpacity } = this.#viewport;
    const pixelsPerDegree = (256 * 2 ** leaflet.getZoom()) / 360;
    for (const [index, { polygon }] of this.#areas.entries()) {
      const value = data.values[index];
      const fillColor = data.counts[index] ? getColour(value) : emptyColour;
      const bounds = polygon.getBounds();
      const width = bounds.isValid() ? (bounds.getEast() - bounds.getWest()) * pixelsPerDegree : 0;
      const border =
        width < MIN_BORDERED_WIDTH
          ? { color: fillColor, weight: MAX_BORDER_WIDTH }
          : { color: borderColour, weight: Math.min(MAX_BORDER_WIDTH, width / 30) };
      polygon.setStyle({ ...border, fillColor, fillOpacity: polygonOpacity });
      if (ids) this.#areaLayer.addLayer(polygon);
    }
    const unit = data.resolution === null ? request.regions : `H3 hexagon, resolution ${data.resolution}`;
    const title = createElement("b", describeMeasure(data.measure, request));
    const noValueKey =
      data.values.some((value, index) => value === null && data.counts[index] > 0) &&
      createElement("span", createElement("i", { style: { background: NO_VALUE_COLOUR } }), "No value");
    setChildren(this.#legend, createElement("span", title, ` by ${unit}`), legend, noValueKey);
    this.#notice.hidden = !data.omitted_region_count && this.#areas.length > 0;
    setChildren(
      this.#notice,
      data.omitted_region_count
        ? `Zoom in to see ${request.regions}: ${formatCount(data.omitted_region_count, "region")} are in view.`
        : "No photos are in view.",
    );
    this.#drawSelection();
  }

  #drawSelection() {
    this.#selectionLayer.clearLayers();
    const { areas } = this.#model.values;
    if (!areas || !this.#shown) return;
    const selectedIds = areas.column === this.#getShownColumn() ? areas.ids : [];
    const outlines = this.#areas
      .filter(({ id }) => selectedIds.includes(id))
      .map(({ polygon }) => polygon.getLatLngs());
    // Selected hexagons stay outlined at every resolution.
    if (areas.column === null) outlines.push(...this.#decodeOutlines(this.#shown.data.outlined_hexagons));
    const style = { color: getThemeColour("--text"), weight: 2.5, fill: false, interactive: false };
    for (const rings of outlines) this.#selectionLayer.addLayer(L.polygon(rings, style));
  }

  /** @param {Outlines} outlines */
  #decodeOutlines(outlines) {
    return decodeOutlines(outlines, this.#viewport.leaflet.getCenter().lng);
  }

  /** Returns the column of the regions that are drawn, or null for hexagons. */
  #getShownColumn() {
    return this.#shown?.data.resolution === null ? this.#shown.request.regions : null;
  }

  /** @param {L.LeafletEvent} event */
  #findAreaIndex(event) {
    return this.#areas.findIndex(({ polygon }) => polygon === event.propagatedFrom);
  }

  /** @param {number} index */
  #toggleArea(index) {
    const column = this.#getShownColumn();
    const { areas } = this.#model.values;
    const ids = toggleItem(areas?.column === column ? areas.ids : [], this.#areas[index].id);
    this.#model.updateSelection({ areas: ids.length ? { column, ids } : null });
  }

  /** @param {number} index */
  #describeArea(index) {
    if (!this.#shown) return "";
    const { data, request } = this.#shown;
    const value = data.values[index];
    const lines = [
      `${this.#getShownColumn() ?? "Hexagon"} ${this.#areas[index].id}`,
      formatCount(data.counts[index], "photo"),
    ];
    if (value !== null && data.measure !== "count") {
      lines.push(`${describeMeasure(data.measure, request)}: ${formatMeasure(data, value)}`);
    }
    return lines.join("\n");
  }
}
