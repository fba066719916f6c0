// The colour column's classes, or its histogram. A click selects a class or a range.

/** @import { Distribution, RangeFilter } from "./types.js" */
/** @import { ExploreModel } from "./model.js" */

import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { getClassColour, NO_VALUE_COLOUR, OTHER_CLASS_COLOUR } from "./colours.js";
import { ViewLoader } from "./loader.js";
import { toggleItem } from "./model.js";

/** @param {Pick<RangeFilter, "low" | "high">} range */
export function describeRange({ low, high }) {
  if (low === null) return high === null ? "any number" : `under ${high}`;
  return high === null ? `${low} or more` : `${low} to under ${high}`;
}

export class DistributionView {
  #model;
  #heading = createElement("h2");
  #hint = createElement("span.muted");
  #content = createElement(".distribution-content");
  /** @type {(() => void)[]} One for each button: updates whether it is pressed. */
  #buttonUpdaters = [];

  /** @param {ExploreModel} model */
  constructor(model) {
    this.#model = model;
    const header = createElement("header", this.#heading, this.#hint);
    this.element = createElement("section.panel.distribution", header, this.#content);
    /** @type {ViewLoader<ReturnType<ExploreModel["buildColumnRequest"]>, Distribution>} */
    const loader = new ViewLoader({
      element: this.element,
      route: "distribution",
      signal: model.signal,
      render: (data, { column, kind }) => this.#renderDistribution(data, column ?? "", kind === "classes"),
    });
    model.observeValues(() => {
      if (model.values.column === null) {
        loader.cancelRequest();
        this.#renderColumnList();
      } else {
        loader.loadData(model.buildColumnRequest({ filters: model.otherFilters }));
        this.#updateButtons();
      }
    });
  }

  #renderColumnList() {
    const { state, options } = this.#model;
    setChildren(this.#heading, "Columns");
    const buttons = options.columns
      .filter(({ name }) => !/^(lat|lon|heading)$|projection_[xy]$/.test(name))
      .map(({ name }) => createElement("button", { onclick: () => state.update({ column: name }) }, name));
    const emptyText = "The photos have no column of numbers or classes. Commands such as join add some.";
    setChildren(this.#hint, buttons.length > 0 && "Choose one to colour by");
    setChildren(
      this.#content,
      buttons.length ? createElement(".row.column-list", buttons) : createElement("p.muted", emptyText),
    );
  }

  /**
   * @param {Distribution} data
   * @param {string} column
   * @param {boolean} hasClasses
   */
  #renderDistribution(data, column, hasClasses) {
    this.#buttonUpdaters = [];
    setChildren(this.#heading, column);
    setChildren(this.#hint, hasClasses ? "Click classes to select" : "Click bars to select a range");
    setChildren(
      this.#content,
      hasClasses ? this.#createClassList(data, column) : this.#createHistogram(data, column),
    );
    this.#updateButtons();
  }

  #updateButtons() {
    this.#content.classList.toggle("has-filter", this.#model.columnFilter !== undefined);
    for (const updateButton of this.#buttonUpdaters) updateButton();
  }

  /**
   * @param {Distribution} data
   * @param {string} column
   */
  #createClassList({ classes, totals, counts }, column) {
    const getSelectedClasses = () => {
      const filter = this.#model.columnFilter;
      return filter && "classes" in filter ? filter.classes : [];
    };
    const maxCount = Math.max(1, ...counts);
    return totals.map((total, index) => {
      if (!total) return null;
      const isListed = index < classes.length;
      const isOther = index === classes.length;
      const value = isListed ? classes[index] : null;
      const onclick = () => {
        const selected = toggleItem(getSelectedClasses(), value);
        this.#model.setColumnFilter(selected.length ? { column, classes: selected } : null);
      };
      const colour = isListed ? getClassColour(index) : isOther ? OTHER_CLASS_COLOUR : NO_VALUE_COLOUR;
      const style = { "--colour": colour, "--fraction": counts[index] / maxCount };
      const button = createElement(
        "button.class-entry",
        { onclick, disabled: isOther, style, title: value ?? "" },
        createElement("i"),
        isListed
          ? createElement("span.title", { dir: "auto" }, value)
          : createElement("em.title", isOther ? "Other classes" : "No value"),
        createElement("span.muted", formatCount(counts[index])),
      );
      this.#buttonUpdaters.push(() => {
        button.ariaPressed = String(!isOther && getSelectedClasses().includes(value));
      });
      return button;
    });
  }

  /**
   * @param {Distribution} data
   * @param {string} column
   */
  #createHistogram({ edges, counts }, column) {
    const rangeCounts = counts.slice(0, edges.length + 1);
    const maxCount = Math.max(1, ...rangeCounts);
    const bars = rangeCounts.map((count, index) => {
      const range = { column, low: edges[index - 1] ?? null, high: edges[index] ?? null };
      const title = `${describeRange(range)}: ${formatCount(count, "photo")}`;
      const button = createElement("button", {
        title,
        "aria-label": title,
        style: { "--fraction": count && Math.max(0.02, count / maxCount) },
        onclick: () => this.#model.setColumnFilter(combineRanges(this.#getSelectedRange(), range)),
      });
      this.#buttonUpdaters.push(() => {
        button.ariaPressed = String(containsRange(this.#getSelectedRange(), range));
      });
      return button;
    });
    const tickInterval = Math.ceil(edges.length / (String(edges.at(-1)).length > 5 ? 3 : 5));
    const ticks = edges.map(
      (edge, index) =>
        index % tickInterval === Math.floor(tickInterval / 2) &&
        createElement("span", { style: { left: `${(100 * (index + 1)) / bars.length}%` } }, edge),
    );
    const missingCount = counts[counts.length - 1];
    return [
      createElement(".histogram", bars),
      createElement(".ticks.muted", ticks),
      missingCount > 0 && createElement("p.muted", `${formatCount(missingCount, "photo")} without a value`),
    ];
  }

  #getSelectedRange() {
    const filter = this.#model.columnFilter;
    return filter && "low" in filter ? filter : null;
  }
}

/**
 * @param {RangeFilter | null} outer
 * @param {RangeFilter} inner
 */
const containsRange = (outer, inner) =>
  outer !== null &&
  (outer.low ?? -Infinity) <= (inner.low ?? -Infinity) &&
  (outer.high ?? Infinity) >= (inner.high ?? Infinity);

/**
 * A click outside the selected range extends it, one inside narrows it, and one on all of it clears it.
 * @param {RangeFilter | null} selected
 * @param {RangeFilter} clicked
 */
function combineRanges(selected, clicked) {
  if (!selected) return clicked;
  if (containsRange(selected, clicked)) return containsRange(clicked, selected) ? null : clicked;
  return {
    column: clicked.column,
    low: selected.low === null || clicked.low === null ? null : Math.min(selected.low, clicked.low),
    high: selected.high === null || clicked.high === null ? null : Math.max(selected.high, clicked.high),
  };
}
