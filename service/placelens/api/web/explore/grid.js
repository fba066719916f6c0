// The selected photos, a page at a time. A photo's tick narrows the selection to the ticked photos.

/** @import { ExploreModel } from "./model.js" */
/** @import { Row } from "../types.js" */

import { showDetails } from "../details.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount, formatValue } from "../format.js";
import { createPhoto } from "../photos.js";
import { createIconButton, createMessage } from "../ui.js";
import { formatNumber } from "./colours.js";
import { ViewLoader } from "./loader.js";
import { toggleItem } from "./model.js";

const PAGE_SIZE = 24;

export class PhotoGrid {
  #model;
  #content = createElement(".photo-pages");
  #range = createElement("span.muted.grow");
  #previousButton = createElement(
    "button",
    { onclick: () => this.#turnPage(-1), disabled: true },
    "Previous",
  );
  #nextButton = createElement("button", { onclick: () => this.#turnPage(1), disabled: true }, "Next");
  /** @type {Map<string, HTMLButtonElement>} */
  #tickButtons = new Map();
  #pageCount = 1;

  /** @param {ExploreModel} model */
  constructor(model) {
    this.#model = model;
    this.element = createElement(
      "section.panel.photo-grid",
      createElement("header", createElement("h2", "Photos"), this.#range),
      this.#content,
      createElement("footer.row", this.#previousButton, this.#nextButton),
    );
    /** @type {ViewLoader<{offset: number, k: number, columns: string[]}, {total: number, rows: Row[]}>} */
    const loader = new ViewLoader({
      element: this.element,
      route: "rows",
      signal: model.signal,
      render: ({ total, rows }, { offset, columns }) => this.#renderPage(total, rows, offset, columns[0]),
    });
    model.observeValues(() => {
      const { page, column } = model.values;
      this.#updateTicks();
      loader.loadData({
        ...model.buildSelectionRequest({ photos: [] }),
        offset: (page - 1) * PAGE_SIZE,
        k: PAGE_SIZE,
        columns: column ? [column] : [],
      });
    });
  }

  /** @param {number} step */
  #turnPage(step) {
    const page = Math.max(1, Math.min(this.#pageCount, this.#model.values.page + step));
    this.#model.state.update({ page });
  }

  /**
   * @param {number} total
   * @param {Row[]} rows
   * @param {number} offset
   * @param {string | undefined} column
   */
  #renderPage(total, rows, offset, column) {
    this.#pageCount = Math.ceil(total / PAGE_SIZE);
    this.#previousButton.disabled = offset === 0;
    this.#nextButton.disabled = offset + PAGE_SIZE >= total;
    this.#tickButtons.clear();
    const range = `${formatCount(offset + 1)}–${formatCount(offset + rows.length)} of ${formatCount(total)}`;
    setChildren(this.#range, rows.length > 0 && range);
    const cards = rows.map((row) => this.#createCard(row, column));
    const emptyMessage = total
      ? createMessage("photo", "This page is past the last photo")
      : createMessage("search", "No photo matches", createElement("p", "Remove a part of the selection."));
    setChildren(this.#content, cards.length ? createElement(".grid", cards) : emptyMessage);
    this.#content.scrollTop = 0;
    this.#updateTicks();
  }

  /**
   * @param {Row} row
   * @param {string | undefined} column
   */
  #createCard(row, column) {
    const { table, state } = this.#model;
    const tickButton = createIconButton("check", "Select", () =>
      state.update({ photos: toggleItem(state.values.photos, row.id) }),
    );
    this.#tickButtons.set(row.id, tickButton);
    const value = column ? row[column] : null;
    const caption = typeof value === "number" ? formatNumber(value) : value != null && formatValue(value);
    const card = createElement(
      "figure.card",
      createElement(
        "button.unstyled",
        {
          title: "Details",
          onclick: () => showDetails(table.name, row.id, table.vector_sets.length ? undefined : null),
        },
        createPhoto(table.name, row.id),
      ),
      caption && createElement("span.badge", { dir: "auto" }, caption),
      tickButton,
    );
    card.dataset.id = row.id;
    return card;
  }

  #updateTicks() {
    for (const [id, button] of this.#tickButtons) {
      button.ariaPressed = String(this.#model.values.photos.includes(id));
    }
  }
}
