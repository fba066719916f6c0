// A geographic map: background points, polygons, numbered markers, an outlined area and, if the service has a
// tile URL, a base map.

import { createElement } from "./dom.js";
import { createIconButton } from "./ui.js";
import * as L from "./vendor/leaflet/leaflet-src.esm.js";
import { getThemeColour, Viewport } from "./viewport.js";

/**
 * @typedef {[west: number, south: number, east: number, north: number]} BoundingBox In degrees.
 *
 * @typedef {object} MapItem
 * @property {string} id
 * @property {string} title The tooltip.
 * @property {import("geojson").Geometry} geometry Only points and polygons are drawn.
 * @property {string} [colour]
 * @property {string | false} [text] The text of a point's marker. Without it, the point is a dot.
 */

const MAX_ZOOM = 20;
const MAX_TILE_ZOOM = 19;
const MAX_MARKERS = 100; // later markers may be stacked in any order
/** @type {L.FitBoundsOptions} */
const CONTENT_FIT = { padding: [40, 48], maxZoom: 16 };
/** @type {L.FitBoundsOptions} */
const AREA_FIT = { padding: [12, 12] };

/** @param {BoundingBox} box */
export const toLatLngBounds = ([west, south, east, north]) =>
  L.latLngBounds([south, west], [north, east < west ? east + 360 : east]);

// Leaflet's TileLayer cancels a tile by loading a data: URL, which the Content-Security-Policy forbids.
class BaseMapLayer extends L.GridLayer {
  /** @param {string} urlTemplate With `{z}`, `{x}` and `{y}`. */
  constructor(urlTemplate) {
    super({ maxZoom: MAX_ZOOM, maxNativeZoom: MAX_TILE_ZOOM });
    this.urlTemplate = urlTemplate;
  }

  /**
   * @override
   * @param {L.Coords} coordinates
   * @param {L.DoneCallback} done
   */
  createTile({ x, y, z }, done) {
    const tile = new Image();
    tile.alt = "";
    tile.onload = () => done(undefined, tile);
    tile.onerror = () => done(new Error("The tile cannot be loaded."), tile);
    tile.src = this.urlTemplate.replaceAll("{z}", `${z}`).replaceAll("{x}", `${x}`).replaceAll("{y}", `${y}`);
    return tile;
  }
}

/** A viewport in Web Mercator, with a scale bar and the service's base map. */
export class MapViewport extends Viewport {
  /**
   * @param {{ base_map: string | null, base_map_credit: string | null }} settings
   * @param {{ onfit: () => void, onmove?: () => void }} handlers
   */
  constructor(settings, handlers) {
    super({ label: "Map", mapOptions: { minZoom: 0, maxZoom: MAX_ZOOM }, ...handlers });
    L.control.scale({ position: "bottomright", imperial: false }).addTo(this.leaflet);
    this.polygonOpacity = settings.base_map ? 0.7 : 1;
    if (!settings.base_map) return;
    const baseMap = new BaseMapLayer(settings.base_map);
    const credit = createElement(".credit", settings.base_map_credit);
    const toggleBaseMap = () => {
      credit.hidden = this.leaflet.hasLayer(baseMap);
      if (credit.hidden) baseMap.remove();
      else baseMap.addTo(this.leaflet);
    };
    this.buttons.append(createIconButton("layers", "Base map", toggleBaseMap));
    this.element.append(credit);
    this.leaflet.once("resize", toggleBaseMap); // until then the viewport has no size, and no tile is visible
  }

  /** @returns {BoundingBox} The visible area. `west` exceeds `east` if it crosses the antimeridian. */
  getBoundingBox() {
    const bounds = this.leaflet.getBounds();
    const isWholeWorld = bounds.getEast() - bounds.getWest() >= 360;
    /** @param {number} degrees */
    const round = (degrees) => Number(degrees.toFixed(6));
    return [
      isWholeWorld ? -180 : round(bounds.getSouthWest().wrap().lng),
      round(bounds.getSouth()),
      isWholeWorld ? 180 : round(bounds.getNorthEast().wrap().lng),
      round(bounds.getNorth()),
    ];
  }
}

export class MapView {
  #viewport;
  #backgroundPoints = L.featureGroup();
  #items = L.featureGroup();
  /** @type {Map<string, L.Path | L.Marker>} */
  #layersById = new Map();
  /** @type {L.Rectangle | null} */
  #area = null;
  /** @type {string | null} */
  #selectedId = null;
  #hasFitted = false;
  #onpick;
  #onhover;

  /**
   * @param {{ base_map: string | null, base_map_credit: string | null }} settings
   * @param {object} options
   * @param {(id: string) => void} options.onpick
   * @param {(id: string | null) => void} [options.onhover]
   * @param {HTMLElement} options.controls Shown in the top left corner.
   */
  constructor(settings, { onpick, onhover, controls }) {
    this.#onpick = onpick;
    this.#onhover = onhover;
    this.#viewport = new MapViewport(settings, { onfit: () => this.fitToContent() });
    this.#viewport.leaflet.addLayer(this.#backgroundPoints).addLayer(this.#items);
    this.element = this.#viewport.element;
    this.element.append(createElement(".controls", controls));
  }

  /** @param {number[][]} coordinates Pairs of longitude and latitude. */
  setBackgroundPoints(coordinates) {
    const fillColor = getThemeColour("--map-points");
    const style = { radius: 2, stroke: false, fillColor, fillOpacity: 1, interactive: false };
    this.#backgroundPoints.clearLayers();
    for (const [lon = 0, lat = 0] of coordinates) {
      this.#backgroundPoints.addLayer(L.circleMarker([lat, lon], style));
    }
    this.#backgroundPoints.bringToBack();
    if (!this.#hasFitted) this.fitToContent();
  }

  /**
   * Replaces the items. Earlier items are drawn over later ones.
   * @param {MapItem[]} items
   * @param {{ fit?: boolean }} [options]
   */
  setItems(items, { fit = false } = {}) {
    this.#viewport.hideTooltip();
    this.#items.clearLayers();
    this.#layersById.clear();
    for (const [index, item] of [...items.entries()].reverse()) {
      const layer = this.#createLayer(item, index);
      if (!layer) continue;
      layer.on("click", () => this.#onpick(item.id));
      layer.on("mouseover mousemove", (event) => {
        this.#viewport.showTooltip(item.title, /** @type {L.LeafletMouseEvent} */ (event).containerPoint);
        this.#onhover?.(item.id);
      });
      layer.on("mouseout", () => {
        this.#viewport.hideTooltip();
        this.#onhover?.(null);
      });
      this.#items.addLayer(layer);
      this.#layersById.set(item.id, layer);
    }
    this.selectItem(this.#selectedId);
    if (fit) this.fitToContent();
  }

  /** @param {string | null} id The item to outline, or null for none. */
  selectItem(id) {
    this.#setHighlight(this.#selectedId, false);
    this.#selectedId = id;
    this.#setHighlight(id, true);
  }

  /**
   * Outlines `box` and moves the viewport to it. Null removes the outline, and leaves the viewport.
   * @param {BoundingBox | null | undefined} box
   */
  setArea(box) {
    this.#area?.remove();
    this.#area = null;
    this.element.dataset.area = box?.join() ?? "";
    if (!box) return;
    const bounds = toLatLngBounds(box);
    const style = { color: getThemeColour("--accent"), weight: 2, dashArray: "6 5", fill: false };
    this.#area = L.rectangle(bounds, { ...style, interactive: false }).addTo(this.#viewport.leaflet);
    this.#viewport.fitBounds(bounds, AREA_FIT);
    this.#hasFitted = true;
  }

  fitToContent() {
    const bounds = (this.#layersById.size ? this.#items : this.#backgroundPoints).getBounds();
    if (!bounds.isValid()) return;
    this.#viewport.fitBounds(bounds, CONTENT_FIT);
    this.#hasFitted = true;
  }

  /** Returns the visible area. */
  getBounds() {
    return this.#viewport.getBoundingBox();
  }

  /**
   * @param {MapItem} item
   * @param {number} index
   */
  #createLayer({ geometry, colour, text }, index) {
    const style = { fillColor: colour ?? getThemeColour("--accent"), color: getThemeColour("--surface") };
    if (geometry.type === "Polygon" || geometry.type === "MultiPolygon") {
      const rings = L.GeoJSON.coordsToLatLngs(geometry.coordinates, geometry.type === "Polygon" ? 1 : 2);
      return L.polygon(rings, { ...style, weight: 1, fillOpacity: this.#viewport.polygonOpacity });
    }
    if (geometry.type !== "Point") return null;
    const [lon = 0, lat = 0] = geometry.coordinates;
    if (!text) return L.circleMarker([lat, lon], { ...style, radius: 5.5, weight: 1, fillOpacity: 1 });
    const html = createElement("span", { style: { background: style.fillColor } }, text);
    const icon = L.divIcon({ html, className: "marker", iconSize: [22, 22] });
    return L.marker([lat, lon], { icon, keyboard: false, zIndexOffset: 1000 * (MAX_MARKERS - index) });
  }

  /**
   * @param {string | null} id
   * @param {boolean} isHighlighted
   */
  #setHighlight(id, isHighlighted) {
    const layer = id === null ? undefined : this.#layersById.get(id);
    if (layer instanceof L.Marker) {
      layer.getElement()?.classList.toggle("selected", isHighlighted);
    } else if (isHighlighted) {
      layer?.setStyle({ color: getThemeColour("--text"), weight: 2.5 }).bringToFront();
    } else {
      layer?.setStyle({ color: getThemeColour("--surface"), weight: 1 });
    }
  }
}
