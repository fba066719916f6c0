// The form that builds a filter from a column, an operator and a value, or takes one typed as SQL.

/** @import { Filter } from "./filters.js" */
/** @import { TableOverview, Value } from "./types.js" */

import { getJson } from "./api.js";
import { createElement, createIcon, setChildren } from "./dom.js";
import { findFilterError, isUnaryOperator, OPERATORS_BY_TYPE } from "./filters.js";
import { formatCount, formatValue } from "./format.js";
import { createChip } from "./ui.js";

// Listed last, because they are rarely filtered on.
const LOW_PRIORITY_COLUMNS = ["id", "uri", "file", "lat", "lon", "heading"];
const SUGGESTION_COUNT = 8;
const SUGGESTION_DELAY_MS = 250;

/** @param {string[]} names */
const createOptions = (names) => names.map((name) => createElement("option", { value: name }, name));

/**
 * @param {Filter[]} filters
 * @param {(filters: Filter[]) => void} onchange
 */
export function createFilterChips(filters, onchange) {
  return filters.map((filter, index) => {
    const text = filter.join(" ").trim();
    return createChip(createElement("span", { title: text }, text), () =>
      onchange(filters.toSpliced(index, 1)),
    );
  });
}

/** The "Filter" button and its form. */
export class FilterForm {
  #table;
  #onadd;
  #columnSelect;
  #operatorSelect = createElement("select", { "aria-label": "Operator" });
  #valueInput = createElement("input", { "aria-label": "Value", required: true, autocomplete: "off" });
  #suggestions = createElement(".suggestions", { role: "group", "aria-label": "Suggestions" });
  #form = createElement("form.popover", { hidden: true });
  #button = createElement(
    "button",
    { type: "button", "aria-expanded": false },
    createIcon("filter"),
    "Filter",
  );
  #suggestionController = new AbortController();

  /**
   * @param {TableOverview} table
   * @param {(filter: Filter) => void} onadd
   * @param {AbortSignal} signal Aborts when the form's screen is replaced.
   */
  constructor(table, onadd, signal) {
    this.#table = table;
    this.#onadd = onadd;
    const names = Object.keys(table.columns).sort(
      (left, right) =>
        Number(LOW_PRIORITY_COLUMNS.includes(left)) - Number(LOW_PRIORITY_COLUMNS.includes(right)),
    );
    this.#columnSelect = createElement(
      "select",
      { "aria-label": "Column", onchange: () => this.#handleColumnChange() },
      createOptions(names),
      createElement("option", { value: "" }, "SQL condition…"),
    );
    this.#operatorSelect.onchange = () => this.#handleOperatorChange();
    this.#valueInput.oninput = () => this.#handleInput();
    this.#button.onclick = () => this.#setOpen(Boolean(this.#form.hidden));
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#submitFilter();
    };
    this.#form.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      this.#setOpen(false);
      this.#button.focus();
    };
    const applyButton = createElement("button.primary", "Apply");
    setChildren(
      this.#form,
      this.#columnSelect,
      this.#operatorSelect,
      this.#valueInput,
      applyButton,
      this.#suggestions,
    );
    this.element = createElement(".anchor", this.#button, this.#form);
    addEventListener(
      "pointerdown",
      (event) => event.composedPath().includes(this.element) || this.#setOpen(false),
      { signal },
    );
    this.#handleColumnChange();
  }

  /** Returns the selected column's type, or null for an SQL condition. */
  #getColumnType() {
    return this.#columnSelect.value ? this.#table.columns[this.#columnSelect.value] : null;
  }

  /** @param {boolean} isOpen */
  #setOpen(isOpen) {
    this.#form.hidden = !isOpen;
    this.#button.ariaExpanded = String(isOpen);
    if (isOpen) this.#columnSelect.focus();
    this.#loadSuggestions(0);
  }

  #handleColumnChange() {
    const type = this.#getColumnType();
    setChildren(this.#operatorSelect, type && createOptions(OPERATORS_BY_TYPE[type]));
    this.#operatorSelect.hidden = !type;
    // A number input would round a big integer in some browsers.
    this.#valueInput.type = type === "date" ? "date" : "text";
    this.#valueInput.placeholder = type ? "Value" : "year(taken_at) >= 2018 OR heading < 90";
    this.#valueInput.value = "";
    this.#valueInput.setCustomValidity("");
    setChildren(this.#suggestions);
    this.#handleOperatorChange();
  }

  #handleOperatorChange() {
    const isUnary = isUnaryOperator(this.#operatorSelect.value);
    this.#valueInput.hidden = isUnary;
    this.#valueInput.disabled = isUnary;
    this.#loadSuggestions(0);
  }

  #handleInput() {
    this.#valueInput.setCustomValidity("");
    this.#loadSuggestions(SUGGESTION_DELAY_MS);
  }

  #submitFilter() {
    const type = this.#getColumnType();
    const text = this.#valueInput.disabled ? "" : this.#valueInput.value;
    const value = type === "text" ? text : text.trim();
    /** @type {Filter} */
    const filter = type ? [this.#columnSelect.value, this.#operatorSelect.value, value] : [value];
    this.#valueInput.setCustomValidity(findFilterError(this.#table, filter) ?? "");
    if (!this.#form.reportValidity()) return;
    this.#valueInput.value = "";
    this.#setOpen(false);
    this.#button.focus();
    this.#onadd(filter);
  }

  /**
   * Lists the column's most frequent values that contain the typed text.
   * @param {number} delayMs
   */
  async #loadSuggestions(delayMs) {
    this.#suggestionController.abort();
    this.#suggestionController = new AbortController();
    const { signal } = this.#suggestionController;
    const type = this.#getColumnType();
    if (this.#form.hidden || this.#valueInput.disabled || (type !== "text" && type !== "number")) {
      setChildren(this.#suggestions);
      return;
    }
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    const query = {
      table: this.#table.name,
      column: this.#columnSelect.value,
      contains: this.#valueInput.value,
      k: SUGGESTION_COUNT,
    };
    // Suggestions are optional, and applying the filter reports any error.
    /** @type {{value: Value, count: number}[]} */
    const counts = await getJson("values", query, signal).catch(() => []);
    if (signal.aborted) return;
    const buttons = counts
      .filter(({ value }) => value !== null && value !== "")
      .map(({ value, count }) => this.#createSuggestion(formatValue(value), count));
    setChildren(this.#suggestions, buttons);
  }

  /**
   * @param {string} text
   * @param {number} count
   */
  #createSuggestion(text, count) {
    const onclick = () => {
      this.#valueInput.value = text;
      this.#submitFilter();
    };
    return createElement(
      "button",
      { type: "button", title: text, onclick },
      createElement("span.title", { dir: "auto" }, text),
      createElement("span.muted", formatCount(count)),
    );
  }
}
