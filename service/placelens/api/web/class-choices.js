// The panel that assigns a class to the current row, by click, by key or by typing.

/** @import { ReviewSession } from "./review-session.js" */
/** @import { Label, ReviewRow } from "./run-types.js" */
/** @import { Child } from "./types.js" */

import { createElement, setChildren } from "./dom.js";
import { formatPercent } from "./format.js";
import { formatLabel, outbox } from "./label-outbox.js";

/** @typedef {{key: string, symbol: string, text: string, isEnabled: boolean, action: () => void}} Step */

const OTHER_CLASS = "other";
const MAX_SINGLE_COLUMN_CLASSES = 8;

/**
 * Returns a text by which to search classes. The service decides which spellings are one class.
 * @param {string} name
 */
const toSearchText = (name) => name.toLowerCase().replace(/[\s_-]/g, "");

export class ClassChoices {
  #session;
  #onassign;
  /** @type {ReviewRow | undefined} */
  #row;
  /** @type {Step[]} */
  #steps = [];
  /** @type {{label: Label, key: string | undefined, text: string}[]} */
  #classes = [];
  #title = createElement("h2.grow");
  #summary = createElement(".row-summary");
  #classList = createElement(".classes");
  #fixedChoices = createElement(".fixed-choices");
  #stepList = createElement(".row.steps");
  #newClassHint = createElement("p.muted.new-class");
  #input = createElement("input", {
    placeholder: "Find a class, or add one",
    "aria-label": "Class",
    autocomplete: "off",
    autocapitalize: "off",
  });

  /**
   * @param {ReviewSession} session
   * @param {(label: Label) => void} onassign
   */
  constructor(session, onassign) {
    this.#session = session;
    this.#onassign = onassign;
    const { signal, run } = session;
    const form = createElement("form.choice", createElement("kbd", "/"), this.#input);
    form.hidden = typeof run.classes[0] === "boolean";
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#input.value.trim()) this.#assignLabel(this.#input.value.trim());
    };
    this.#input.oninput = () => this.#renderClasses();
    this.element = createElement(
      "section.panel.choices",
      createElement("header.row", this.#title, outbox.createStatus(signal)),
      this.#summary,
      form,
      this.#newClassHint,
      this.#classList,
      this.#fixedChoices,
      this.#stepList,
    );
    this.#updateClasses();
    session.addEventListener("update", () => this.#updateClasses());
    addEventListener("keydown", (event) => this.#handleKey(event), { signal });
  }

  /**
   * @param {ReviewRow | undefined} row
   * @param {Step[]} steps The buttons that move to another row.
   */
  showRow(row, steps) {
    this.#row = row;
    this.#steps = steps;
    this.#input.disabled = !row;
    this.#renderSummary();
    this.#renderClasses();
    setChildren(
      this.#stepList,
      steps.map(({ symbol, text, isEnabled, action }) =>
        createElement(
          "button.choice",
          { disabled: !isEnabled, onclick: action },
          createElement("kbd", symbol),
          text,
        ),
      ),
    );
  }

  /** Lists the classes in the order of their keys, so that a new class moves no other. */
  #updateClasses() {
    const { response, run } = this.#session;
    const keys = new Map(Object.entries(response?.class_keys ?? {}));
    /** @param {{label: string, key: string | undefined}} choice */
    const getRank = ({ label, key }) => {
      if (key === undefined) return Number.MAX_SAFE_INTEGER;
      return key === "0" && label !== "0" ? 9.5 : Number.parseInt(key, 36); // as on the keyboard
    };
    const classes = (response?.classes ?? [])
      .map(String)
      .filter((name) => name !== OTHER_CLASS)
      .map((label) => ({ label, key: keys.get(label), text: label }))
      .sort((left, right) => getRank(left) - getRank(right));
    setChildren(this.#title, response?.column ?? run.label);
    if (JSON.stringify(classes) === JSON.stringify(this.#classes)) return; // keeps the focus
    this.#classes = classes;
    if (classes.length > MAX_SINGLE_COLUMN_CLASSES) {
      this.#input.placeholder = `Find one of ${classes.length} classes, or add one`;
    }
    this.#renderClasses();
  }

  #listFixedChoices() {
    const hasTextClasses = typeof this.#session.run.classes[0] === "string";
    return [
      ...(hasTextClasses ? [{ label: OTHER_CLASS, key: "-", text: "None of these" }] : []),
      { label: null, key: "?", text: formatLabel(null) },
    ];
  }

  #renderClasses() {
    const typedText = this.#input.value.trim();
    const searchText = toSearchText(typedText);
    const matches = this.#classes.filter(({ text }) => toSearchText(text).includes(searchText));
    const isNew = typedText !== "" && !matches.some(({ text }) => toSearchText(text) === searchText);
    /** @param {{label: Label, key: string | undefined, text: string}} choice */
    const createChoice = ({ label, key, text }) =>
      createElement(
        "button.choice",
        {
          title: text,
          disabled: !this.#row,
          "aria-pressed": this.#row?.assignedLabel === label,
          onclick: () => this.#assignLabel(label),
        },
        createElement("kbd", key),
        createElement("span.grow", text),
      );
    this.#classList.classList.toggle("many", this.#classes.length > MAX_SINGLE_COLUMN_CLASSES);
    setChildren(this.#classList, matches.map(createChoice));
    setChildren(this.#fixedChoices, this.#listFixedChoices().map(createChoice));
    setChildren(this.#newClassHint, isNew && `Enter adds the new class “${typedText}”. Escape cancels.`);
  }

  /** Shows the row's label and prediction above the list of classes, which may scroll. */
  #renderSummary() {
    const row = this.#row;
    if (!row) {
      setChildren(this.#summary);
      return;
    }
    /**
     * @param {string} title
     * @param {Child} value
     */
    const createLine = (title, value) => [createElement("span.muted", title), value];
    const isAudit = this.#session.queue === "random";
    let labelText = row.label == null ? "None yet" : String(row.label);
    if (row.assignedLabel !== undefined) labelText = formatLabel(row.assignedLabel);
    else if (isAudit) labelText = "Hidden for the audit";
    const createAcceptButton = () =>
      createElement(
        "button.choice.prediction",
        { title: "Accept the prediction", onclick: () => this.#assignLabel(String(row.prediction)) },
        createElement("span.grow", String(row.prediction)),
        createElement("span.hint", formatPercent(row.confidence, 0), createElement("kbd", "↵")),
      );
    setChildren(
      this.#summary,
      createLine("Current label", createElement("span.current-label", labelText)),
      "prediction" in row && createLine("Predicted", createAcceptButton()),
    );
  }

  /** @param {Label} label */
  #assignLabel(label) {
    this.#closeInput();
    if (this.#row) this.#onassign(label);
  }

  #closeInput() {
    this.#input.value = "";
    this.#input.blur();
    this.#renderClasses();
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const { key, target } = event;
    if (key === "Escape" && (target === this.#input || this.#input.value)) {
      this.#closeInput();
      return;
    }
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const nativeTargets = `input, select, dialog *${key === "Enter" ? ", button, a" : ""}`;
    if (hasModifier || event.repeat || (target instanceof Element && target.matches(nativeTargets))) return;
    const action = this.#findKeyAction(key);
    if (action) event.preventDefault();
    action?.();
  }

  /** @param {string} key */
  #findKeyAction(key) {
    const row = this.#row;
    if (key === "/") return () => this.#input.focus();
    if (key === "Enter" && row && "prediction" in row) return () => this.#assignLabel(String(row.prediction));
    const choices = [...this.#classes, ...this.#listFixedChoices()];
    const choice = choices.find((candidate) => candidate.key === key.toLowerCase());
    if (choice) return () => this.#assignLabel(choice.label);
    return this.#steps.find((step) => step.isEnabled && step.key === key)?.action;
  }
}
