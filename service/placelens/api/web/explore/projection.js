// The 2-D projection: a colour for each bin of photos. Dragging draws a lasso.

/** @import { Point, ProjectionBins } from "./types.js" */
/** @import { ExploreModel } from "./model.js" */

import { createElement, setChildren } from "../dom.js";
import * as L from "../vendor/leaflet/leaflet-src.esm.js";
import { getThemeColour } from "../viewport.js";
import { buildColourScale, describeMeasure } from "./colours.js";
import { ViewLoader } from "./loader.js";
import { MAX_LASSO_POINTS } from "./model.js";

const CANVAS_SIZE = 768; // pixels, which CSS scales
const MAX_DOT_RADIUS = 11;
const MIN_LASSO_SIZE = 12; // a smaller lasso is a click
const MIN_OPACITY = 0.3; // of a bin with one photo

export class ProjectionPlot {
  #model;
  #binCanvas = createElement("canvas", { width: CANVAS_SIZE, height: CANVAS_SIZE });
  #lassoCanvas = createElement("canvas.lasso", {
    width: CANVAS_SIZE,
    height: CANVAS_SIZE,
    role: "img",
    "aria-label": "Projection",
  });
  #legend = createElement(".projection-legend");
  /** @type {ProjectionBins["extent"] | null} */
  #extent = null;
  /** @type {L.Point[] | null} The pixels of the lasso that is being drawn. */
  #stroke = null;

  /** @param {ExploreModel} model */
  constructor(model) {
    this.#model = model;
    this.element = createElement(
      ".projection",
      createElement(".plot", this.#binCanvas, this.#lassoCanvas),
      this.#legend,
    );
    /** @type {ViewLoader<{column: string | null, projection: string}, ProjectionBins>} */
    const loader = new ViewLoader({
      element: this.element,
      route: "projection",
      signal: model.signal,
      render: (data, request) => this.#drawBins(data, describeMeasure(data.measure, request)),
    });
    this.#addPointerHandlers();
    model.observeValues(() => {
      this.#drawLasso();
      loader.loadData({ ...model.buildColumnRequest({ lasso: null }), projection: model.values.projection });
    });
  }

  /**
   * @param {ProjectionBins} data
   * @param {string} title What the colours show.
   */
  #drawBins(data, title) {
    const { bins, bins_per_axis: binsPerAxis, counts, values } = data;
    const { getColour, legend } = buildColourScale(data);
    const context = clearCanvas(this.#binCanvas);
    const binWidth = CANVAS_SIZE / binsPerAxis;
    /** @param {number} binCount Few bins are drawn as larger dots, so that they stand out. */
    const getRadius = (binCount) => Math.min(MAX_DOT_RADIUS, CANVAS_SIZE / 4 / Math.sqrt(binCount));
    /**
     * @param {number} bin
     * @param {number} radius
     */
    const fillBin = (bin, radius) => {
      const x = (bin % binsPerAxis) * binWidth;
      const y = CANVAS_SIZE - (Math.floor(bin / binsPerAxis) + 1) * binWidth;
      if (radius < binWidth) return context.fillRect(x, y, binWidth, binWidth);
      context.beginPath();
      context.arc(x + binWidth / 2, y + binWidth / 2, radius, 0, 2 * Math.PI);
      context.fill();
    };
    context.fillStyle = getThemeColour("--border");
    for (const [index, bin] of bins.entries()) {
      if (!counts[index]) fillBin(bin, getRadius(bins.length));
    }
    const radius = getRadius(counts.filter(Boolean).length);
    const logMaxCount = Math.log(Math.max(1, ...counts));
    const showsDensityByOpacity = data.measure !== "count" && radius < binWidth && logMaxCount > 0;
    for (const [index, bin] of bins.entries()) {
      if (!counts[index]) continue;
      const density = showsDensityByOpacity ? Math.log(counts[index]) / logMaxCount : 1;
      context.globalAlpha = MIN_OPACITY + (1 - MIN_OPACITY) * density;
      context.fillStyle = getColour(values[index]);
      fillBin(bin, radius);
    }
    setChildren(this.#legend, createElement("span.title.muted", { title }, title), legend);
    this.#extent = data.extent;
    this.#drawLasso();
  }

  #drawLasso() {
    const context = clearCanvas(this.#lassoCanvas);
    const pixels = this.#stroke ?? this.#getLassoPixels();
    if (!pixels) return;
    const outline = new Path2D();
    for (const { x, y } of pixels) outline.lineTo(x, y);
    outline.closePath();
    const outside = new Path2D(outline);
    outside.rect(0, 0, CANVAS_SIZE, CANVAS_SIZE);
    context.fillStyle = getThemeColour("--surface");
    context.globalAlpha = 0.55;
    context.fill(outside, "evenodd");
    context.globalAlpha = 1;
    context.strokeStyle = getThemeColour("--text");
    context.lineWidth = 5;
    context.lineJoin = "round";
    context.stroke(outline);
  }

  #getLassoPixels() {
    if (!this.#extent) return undefined;
    const [left, , right, top] = this.#extent;
    const scale = CANVAS_SIZE / (right - left);
    return this.#model.values.lasso?.map(([x, y]) => L.point((x - left) * scale, (top - y) * scale));
  }

  #addPointerHandlers() {
    const canvas = this.#lassoCanvas;
    /** @param {PointerEvent} event */
    const extendStroke = (event) => {
      if (!this.#stroke) return;
      const { left, top, width } = canvas.getBoundingClientRect();
      this.#stroke.push(L.point(event.clientX - left, event.clientY - top).multiplyBy(CANVAS_SIZE / width));
      this.#drawLasso();
    };
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#stroke = [];
      extendStroke(event);
    };
    canvas.onpointermove = extendStroke;
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const stroke = this.#stroke;
      this.#stroke = null;
      if (stroke && event.type === "pointerup") this.#selectStroke(stroke);
      this.#drawLasso();
    };
  }

  /**
   * Selects the inside of `stroke`. A straight stroke is a rectangle's diagonal, and a click selects nothing.
   * @param {L.Point[]} stroke
   */
  #selectStroke(stroke) {
    if (!this.#extent) return;
    const size = L.bounds(stroke).getSize();
    if (Math.min(size.x, size.y) < MIN_LASSO_SIZE) {
      if (this.#model.values.lasso) this.#model.updateSelection({ lasso: null });
      return;
    }
    let pixels = L.LineUtil.simplify(stroke, size.distanceTo([0, 0]) / 10);
    if (pixels.length === 2) {
      const [start, end] = pixels;
      pixels = [start, L.point(end.x, start.y), end, L.point(start.x, end.y)];
    } else {
      let tolerance = 1;
      do pixels = L.LineUtil.simplify(stroke, tolerance++);
      while (pixels.length > MAX_LASSO_POINTS);
    }
    const [left, , right, top] = this.#extent;
    const unitsPerPixel = (right - left) / CANVAS_SIZE;
    const decimals = Math.max(0, Math.min(20, Math.ceil(-Math.log10(unitsPerPixel))));
    /** @type {Point[]} */
    const lasso = pixels.map(({ x, y }) => [
      Number((left + x * unitsPerPixel).toFixed(decimals)),
      Number((top - y * unitsPerPixel).toFixed(decimals)),
    ]);
    this.#model.updateSelection({ lasso });
  }
}

/**
 * Clears `canvas`, and returns its context with default styles.
 * @param {HTMLCanvasElement} canvas
 */
function clearCanvas(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  return context;
}
