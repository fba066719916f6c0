// Saves labels in order, in the background. A label that cannot be sent stays queued for a retry, and one
// that contradicts another reviewer's waits for the user's decision, even on another screen.

/** @import { Label, LabelConflict, ReviewRow } from "./run-types.js" */

import { postJson, RequestError } from "./api.js";
import { createElement, createIcon, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createRowPhotos } from "./photos.js";
import { getErrorText, showToast } from "./ui.js";

/** @typedef {{table: string, column: string, queue: string, run: string, by: string | null}} LabelFields */
/** @typedef {{fields: LabelFields, photoTable: string, row: ReviewRow, label: Label}} Entry */

/** @param {Label} label */
export const formatLabel = (label) => label ?? "Cannot tell";

/**
 * Dispatches "change" when the queue changes, "saved" when it has drained, and "rejected" with a row as
 * `detail` when the service refuses its label.
 */
class LabelOutbox extends EventTarget {
  /** @type {Entry[]} */
  #pending = [];
  /** @type {Map<ReviewRow, HTMLElement>} */
  #conflictPrompts = new Map();
  #conflictList = createElement(".label-conflicts");
  /** @type {Promise<void> | null} */
  #sending = null;
  /** @type {unknown} Why the first pending label could not be sent. */
  error = null;

  get hasUnsavedLabels() {
    return this.#pending.length > 0 || this.#conflictPrompts.size > 0;
  }

  /** @param {Entry} entry */
  addLabel(entry) {
    entry.row.assignedLabel = entry.label;
    this.#pending.push(entry);
    this.flush();
  }

  /** Resolves once every pending label is sent, or one has failed. */
  async flush() {
    if (!this.#pending.length) return;
    this.#sending ??= this.#sendPending().finally(() => {
      this.#sending = null;
      this.dispatchEvent(new Event("change"));
      if (!this.error) this.dispatchEvent(new Event("saved"));
    });
    this.dispatchEvent(new Event("change"));
    await this.#sending;
  }

  /**
   * Returns an element that shows whether the labels are saved, until `signal` aborts.
   * @param {AbortSignal} signal
   */
  createStatus(signal) {
    const status = createElement("span.save-status", { role: "status" });
    const showStatus = () => setChildren(status, this.#describeStatus());
    if (this.hasUnsavedLabels) showStatus();
    this.addEventListener("change", showStatus, { signal });
    return status;
  }

  #describeStatus() {
    if (this.error) {
      return createElement(
        "button.error-text",
        { title: getErrorText(this.error), onclick: () => this.flush() },
        createIcon("alert"),
        `${formatCount(this.#pending.length)} not saved. Retry`,
      );
    }
    if (this.#pending.length) return createElement("span.muted", "Saving…");
    if (this.#conflictPrompts.size) {
      return createElement("span.error-text", formatCount(this.#conflictPrompts.size, "conflict"));
    }
    return createElement("span.saved", createIcon("check"), "Saved");
  }

  async #sendPending() {
    this.error = null;
    while (this.#pending.length) {
      const [entry] = this.#pending;
      try {
        await this.#sendEntry(entry);
      } catch (error) {
        const isInvalid = error instanceof RequestError && error.status === 422; // a retry cannot succeed
        if (!isInvalid) {
          this.error = error;
          return;
        }
        showToast(`The label “${formatLabel(entry.label)}” was not saved. ${error.message}`, "error");
        if (entry.row.assignedLabel === entry.label) entry.row.assignedLabel = entry.row.savedLabel;
        this.dispatchEvent(new CustomEvent("rejected", { detail: entry.row }));
      }
      this.#pending.shift();
    }
  }

  /** @param {Entry} entry */
  async #sendEntry(entry) {
    const { fields, row, label } = entry;
    const expected = row.savedLabel === undefined ? {} : { [row.id]: row.savedLabel };
    /** @type {{conflicts: LabelConflict[], spellings: Record<string, string>}} */
    const { conflicts, spellings } = await postJson("labels", {
      ...fields,
      labels: { [row.id]: label },
      expected,
    });
    this.#closeConflict(row);
    if (conflicts.length) {
      this.#openConflict(entry, conflicts[0]);
      return;
    }
    const [className = label] = Object.values(spellings);
    if (className !== label) showToast(`Saved “${label}” as the existing class ${className}.`);
    row.savedLabel = className;
    if (row.assignedLabel === label) row.assignedLabel = className;
  }

  /**
   * @param {Entry} entry
   * @param {LabelConflict} conflict
   */
  #openConflict(entry, conflict) {
    const { row } = entry;
    const earlierText = formatLabel(conflict.earlier_label);
    const ownText = formatLabel(conflict.label);
    /** @param {boolean} replacesEarlier */
    const resolveConflict = (replacesEarlier) => {
      this.#closeConflict(row);
      row.savedLabel = conflict.earlier_label;
      row.assignedLabel = conflict.earlier_label;
      if (replacesEarlier) this.addLabel(entry);
      else this.dispatchEvent(new Event("change"));
    };
    const prompt = createElement(
      "section.panel.label-conflict",
      { role: "alert" },
      createRowPhotos(entry.photoTable, row),
      createElement(
        "p",
        `${conflict.earlier_by ?? "Another reviewer"} has labelled this “${earlierText}”, `,
        `so your “${ownText}” was not saved.`,
      ),
      createElement(
        ".row",
        createElement("button", { onclick: () => resolveConflict(false) }, "Keep theirs"),
        createElement("button", { onclick: () => resolveConflict(true) }, "Use mine"),
      ),
    );
    this.#conflictPrompts.set(row, prompt);
    this.#conflictList.append(prompt);
    document.body.append(this.#conflictList);
  }

  /** @param {ReviewRow} row */
  #closeConflict(row) {
    this.#conflictPrompts.get(row)?.remove();
    this.#conflictPrompts.delete(row);
  }
}

export const outbox = new LabelOutbox();
addEventListener("beforeunload", (event) => outbox.hasUnsavedLabels && event.preventDefault());
