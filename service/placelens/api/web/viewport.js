// A pannable, zoomable Leaflet viewport with the page's own buttons and tooltip.
// Leaflet inserts strings as HTML, so it is given none: all text goes into elements that are created here.

import { createElement, setChildren } from "./dom.js";
import { createIconButton } from "./ui.js";
import * as L from "./vendor/leaflet/leaflet-src.esm.js";

const TOOLTIP_MARGIN = 90; // pixels between the tooltip's centre and the viewport's sides

/** @param {string} name A custom property of style.css, such as `--accent`. */
export const getThemeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export class Viewport {
  #tooltip = createElement(".tooltip", { hidden: true });
  /** @type {{ bounds: L.LatLngBounds, options: L.FitBoundsOptions } | null} Refitted on each resize. */
  #fitTarget = null;
  #isFitting = false;

  /**
   * @param {object} options
   * @param {string} options.label The accessible name.
   * @param {L.MapOptions} options.mapOptions
   * @param {() => void} options.onfit Handles the "Show everything" button.
   * @param {() => void} [options.onmove] Called after the user has panned or zoomed.
   */
  constructor({ label, mapOptions, onfit, onmove }) {
    const container = createElement(".viewport", { role: "group", "aria-label": label });
    this.leaflet = L.map(container, {
      center: [0, 0],
      zoom: 0,
      renderer: L.canvas({ padding: 0.2, tolerance: 1 }),
      attributionControl: false,
      zoomControl: false,
      boxZoom: false,
      doubleClickZoom: false,
      trackResize: false,
      zoomAnimation: false,
      fadeAnimation: false,
      inertia: false,
      zoomSnap: 0,
      ...mapOptions,
    });
    this.buttons = createElement(
      ".zoom",
      createIconButton("plus", "Zoom in", () => this.leaflet.zoomIn()),
      createIconButton("minus", "Zoom out", () => this.leaflet.zoomOut()),
      createIconButton("fit", "Show everything", onfit),
    );
    this.element = createElement(".map", container, this.buttons, this.#tooltip);
    this.leaflet.on("movestart", () => {
      this.hideTooltip();
      if (!this.#isFitting) this.#fitTarget = null;
    });
    this.leaflet.on("moveend", () => this.#isFitting || onmove?.());
    this.leaflet.on("viewreset", () => queueMicrotask(() => snapCanvasToPixels(container)));
    new ResizeObserver(() => this.#refit()).observe(this.element);
  }

  /** Whether the user has panned or zoomed since the last `fitBounds`. */
  get hasUserMoved() {
    return this.#fitTarget === null;
  }

  /**
   * Shows `bounds` now, and after each resize until the user pans or zooms.
   * @param {L.LatLngBounds} bounds
   * @param {L.FitBoundsOptions} [options]
   */
  fitBounds(bounds, options = {}) {
    this.#fitTarget = { bounds, options: { ...options, animate: false } };
    this.#refit();
  }

  /**
   * @param {string} text
   * @param {L.Point} pixel
   */
  showTooltip(text, { x, y }) {
    const maxLeft = this.element.clientWidth - TOOLTIP_MARGIN;
    setChildren(this.#tooltip, text);
    this.#tooltip.hidden = false;
    this.#tooltip.classList.toggle("below", y < TOOLTIP_MARGIN);
    this.#tooltip.style.left = `${Math.max(TOOLTIP_MARGIN, Math.min(x, maxLeft))}px`;
    this.#tooltip.style.top = `${y}px`;
  }

  hideTooltip() {
    this.#tooltip.hidden = true;
  }

  #refit() {
    if (!this.element.clientHeight) return; // detached or hidden
    this.#isFitting = true;
    this.leaflet.invalidateSize();
    if (this.#fitTarget) this.leaflet.fitBounds(this.#fitTarget.bounds, this.#fitTarget.options);
    this.#isFitting = false;
  }
}

/**
 * After a zoom, Leaflet offsets its canvas by a fraction of a pixel, which blurs it.
 * @param {HTMLElement} container
 */
function snapCanvasToPixels(container) {
  for (const canvas of container.querySelectorAll("canvas")) {
    L.DomUtil.setPosition(canvas, L.DomUtil.getPosition(canvas));
  }
}
