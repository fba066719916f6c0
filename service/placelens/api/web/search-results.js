// The results of a search, in a grid and on a map.

/** @import { SearchValues } from "./search-state.js" */
/** @import { Child, Row, Settings, TableOverview } from "./types.js" */

import { postJson, readAsDataUrl } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { buildWhereClause } from "./filters.js";
import { formatCount, formatDecimal } from "./format.js";
import { MapView } from "./map.js";
import { createPhoto, findCaptionColumn } from "./photos.js";
import { findVectorSet, MAX_PAGE_COUNT, MAX_RESULTS, PAGE_SIZE } from "./search-state.js";
import {
  createIconButton,
  createMessage,
  createSkeleton,
  getErrorText,
  loadContent,
  showToast,
} from "./ui.js";

/**
 * @typedef {object} Search One search, and the rows that have been loaded for it.
 * @property {SearchValues} values
 * @property {{photo: string} | {id: string} | {text: string} | null} query Null if the rows are not ranked.
 * @property {Map<string, Row>} rows By id, in the order shown.
 * @property {number} pageCount
 * @property {number} total The number of matches. For a ranked search, infinite until the last is loaded.
 * @property {AbortSignal} signal
 *
 * @typedef {object} ResultHandlers
 * @property {(id: string) => void} onsimilar
 * @property {(id: string) => void} ondetails
 * @property {(bbox: SearchValues["bbox"]) => void} onarea
 * @property {(pageCount: number) => void} onmore Called after another page has been shown.
 */

const NUMBERED_MARKER_COUNT = 20; // later results are drawn as dots
const BACKGROUND_POINT_COUNT = 20_000;
const SKELETON_CARD_COUNT = 20;

export class SearchResults {
  status = createElement("p.status", { role: "status" });
  #table;
  #handlers;
  #map;
  #titleColumns;
  #content = createElement(".results");
  /** @type {Map<string, HTMLElement>} */
  #cardsById = new Map();

  /**
   * @param {Settings} settings
   * @param {TableOverview} table
   * @param {ResultHandlers} handlers
   * @param {AbortSignal} signal
   */
  constructor(settings, table, handlers, signal) {
    this.#table = table;
    this.#handlers = handlers;
    this.#titleColumns = [findCaptionColumn(table) ?? [], "upload_name"].flat();
    const onclick = () => handlers.onarea(this.#map.getBounds());
    this.#map = new MapView(settings, {
      controls: createElement("button", { onclick }, "Search this area"),
      onpick: handlers.ondetails,
      onhover: (id) => {
        for (const [cardId, card] of this.#cardsById) card.classList.toggle("highlighted", cardId === id);
      },
    });
    const hasCoordinates = table.columns.lat === "number" && table.columns.lon === "number";
    this.element = createElement(".split", this.#content, hasCoordinates && this.#map.element);
    if (hasCoordinates) this.#loadBackgroundPoints(signal);
  }

  /**
   * Runs the search that `values` describes. Resolves to false if a later call has replaced it.
   * @param {SearchValues} values
   * @param {File | null} photo The photo that `values.photo` names.
   */
  showSearch(values, photo) {
    this.#clearResults(values);
    return loadContent(this.#content, createSkeleton(SKELETON_CARD_COUNT), async (signal) => {
      const query = await buildQuery(values, photo);
      /** @type {Search} */
      const search = {
        values,
        query,
        rows: new Map(),
        pageCount: 0,
        total: Number.POSITIVE_INFINITY,
        signal,
      };
      const grid = createElement(".grid");
      const footer = createElement("footer");
      await this.#appendPages(search, values.pageCount, grid, footer);
      if (search.rows.size) return [grid, footer];
      const hint = values.filters.length || values.bbox ? "Remove a filter, or widen the map area." : null;
      return createMessage("search", "No photo matches", hint && createElement("p", hint));
    });
  }

  /**
   * Shows `message` instead of results.
   * @param {SearchValues} values
   * @param {Child} message
   */
  showMessage(values, message) {
    this.#clearResults(values);
    return loadContent(this.#content, null, async () => message);
  }

  /** @param {SearchValues} values */
  #clearResults(values) {
    setChildren(this.status);
    this.#cardsById.clear();
    this.#map.setItems([]);
    this.#map.setArea(values.bbox);
  }

  /**
   * Loads the search's rows up to `pageCount` pages. The cards that `grid` already has stay where they are.
   * @param {Search} search
   * @param {number} pageCount
   * @param {HTMLElement} grid
   * @param {HTMLElement} footer
   */
  async #appendPages(search, pageCount, grid, footer) {
    const { rows, total } = await this.#fetchRows(search, pageCount);
    search.signal.throwIfAborted();
    for (const row of rows) {
      // With an approximate index, a larger `k` can find a row that displaces one already shown.
      if (search.rows.has(row.id) || search.rows.size >= pageCount * PAGE_SIZE) continue;
      search.rows.set(row.id, row);
      grid.append(this.#createCard(row, search.query && search.rows.size));
    }
    this.#showMarkers(search);
    Object.assign(search, { pageCount, total });
    const count = formatCount(search.rows.size);
    setChildren(
      this.status,
      search.query ? `The ${count} most similar` : `${count} of ${formatCount(total, "photo")}`,
    );
    setChildren(footer, this.#createFooterContent(search, grid, footer));
  }

  /**
   * @param {Search} search
   * @param {number} pageCount
   * @returns {Promise<{rows: Row[], total: number}>}
   */
  async #fetchRows({ values, query, pageCount: loadedPageCount, signal }, pageCount) {
    const table = this.#table;
    const body = {
      table: table.name,
      columns: [...this.#titleColumns, "uri", "lat", "lon", "taken_at"].filter(
        (name) => name in table.columns,
      ),
      where: buildWhereClause(table, values.filters),
      bbox: values.bbox,
    };
    if (query) {
      const k = Math.min(MAX_RESULTS, pageCount * PAGE_SIZE);
      const encoder = findVectorSet(table, values.set)?.name;
      const { results } = await postJson("search", { ...body, ...query, k, encoder }, signal);
      return { rows: results, total: results.length < k ? results.length : Number.POSITIVE_INFINITY };
    }
    const responses = await Promise.all(
      Array.from({ length: pageCount - loadedPageCount }, (_, index) =>
        postJson("rows", { ...body, k: PAGE_SIZE, page: loadedPageCount + index }, signal),
      ),
    );
    return { rows: responses.flatMap((response) => response.rows), total: responses[0].total };
  }

  /**
   * @param {Search} search
   * @param {HTMLElement} grid
   * @param {HTMLElement} footer
   */
  #createFooterContent(search, grid, footer) {
    if (search.rows.size >= search.total) return null;
    if (search.pageCount === MAX_PAGE_COUNT) {
      return createElement("p.muted", "To see other photos, add a filter or choose a map area.");
    }
    const button = createElement("button.more", "Show more");
    button.onclick = async () => {
      button.disabled = true;
      try {
        await this.#appendPages(search, search.pageCount + 1, grid, footer);
        this.#handlers.onmore(search.pageCount);
      } catch (error) {
        if (!search.signal.aborted) showToast(getErrorText(error), "error");
        button.disabled = false;
      }
    };
    return button;
  }

  /** @param {Search} search */
  #showMarkers({ rows, query, values, pageCount }) {
    const markers = [...rows.values()].flatMap((row, index) => {
      if (row.lon == null || row.lat == null) return [];
      const text = query && index < NUMBERED_MARKER_COUNT ? String(index + 1) : undefined;
      const geometry = { type: /** @type {const} */ ("Point"), coordinates: [row.lon, row.lat] };
      return { id: row.id, title: this.#getTitle(row), text, geometry };
    });
    this.#map.setItems(markers, { fit: !values.bbox && pageCount === 0 });
  }

  /**
   * @param {Row} row
   * @returns {string}
   */
  #getTitle(row) {
    return this.#titleColumns.map((name) => row[name]).find(Boolean) || row.uri?.split("/").pop() || row.id;
  }

  /**
   * @param {Row} row
   * @param {number | null} rank
   */
  #createCard(row, rank) {
    const { onsimilar, ondetails } = this.#handlers;
    const title = this.#getTitle(row);
    const action = this.#table.vector_sets.length
      ? { title: "Find similar photos", onclick: () => onsimilar(row.id) }
      : { title: "Details", onclick: () => ondetails(row.id) };
    const card = createElement(
      "figure.card",
      {
        onpointerenter: () => this.#map.selectItem(row.id),
        onpointerleave: () => this.#map.selectItem(null),
      },
      createElement("button.unstyled", action, createPhoto(this.#table.name, row.id)),
      rank && createElement("span.badge", rank),
      createIconButton("info", "Details", () => ondetails(row.id)),
      createElement(
        "figcaption",
        createElement("span.title", { title, dir: "auto" }, title),
        createElement(
          "span.metadata",
          createElement("span", String(row.taken_at ?? "").slice(0, 10)),
          rank && createElement("span", { title: "Cosine similarity" }, formatDecimal(row.score)),
        ),
      ),
    );
    card.dataset.id = row.id;
    this.#cardsById.set(row.id, card);
    return card;
  }

  /** @param {AbortSignal} signal */
  async #loadBackgroundPoints(signal) {
    const where = "lat IS NOT NULL AND lon IS NOT NULL";
    const body = { table: this.#table.name, k: BACKGROUND_POINT_COUNT, columns: ["lon", "lat"], where };
    // The points are optional, and the search reports any error.
    /** @type {{rows: Row[]} | null} */
    const response = await postJson("rows", body, signal).catch(() => null);
    if (!response) return;
    if (response.rows.length) this.#map.setBackgroundPoints(response.rows.map((row) => [row.lon, row.lat]));
    else this.#map.element.remove();
  }
}

/**
 * @param {SearchValues} values
 * @param {File | null} photo
 */
async function buildQuery({ id, text }, photo) {
  if (photo) return { photo: await readAsDataUrl(photo) };
  if (id) return { id };
  return text ? { text } : null;
}
