// Labelling the rows of a queue, one after another.

/** @import { ReviewSession } from "./review-session.js" */
/** @import { Label, ReviewRow } from "./run-types.js" */

import { fetchThumbnailUrl } from "./api.js";
import { ClassChoices } from "./class-choices.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { outbox } from "./label-outbox.js";
import { createPhoto } from "./photos.js";
import { createReviewLayout, createRowView, PHOTO_SIZE } from "./review-viewer.js";
import { cancelLoad, createMessage, createSpinner, loadContent, showToast } from "./ui.js";

const BATCH_SIZE = 12; // other reviewers cannot get these rows
const MIN_UPCOMING_ROWS = 6;
const PRELOADED_PHOTO_COUNT = 3;
const STRIP_LENGTH = 10;
const STRIP_ROWS_BEFORE = 4;

/** @param {ReviewRow} row */
const isUnlabelled = (row) => row.assignedLabel === undefined;

export class QueueView {
  #session;
  #choices;
  #viewer = createElement("section.panel.viewer");
  #strip = createElement(".strip");
  /** @type {ReviewRow[]} In queue order. */
  #rows = [];
  #index = 0;
  /** @type {Promise<void> | null} */
  #pendingFetch = null;
  #isExhausted = false;

  /** @param {ReviewSession} session */
  constructor(session) {
    const { signal } = session;
    this.#session = session;
    this.#choices = new ClassChoices(session, (label) => this.#assignLabel(label));
    this.element = createReviewLayout(session, this.#viewer, this.#choices.element);
    const releaseRows = () => session.releaseRows(this.#rows.filter(isUnlabelled));
    signal.addEventListener("abort", releaseRows);
    addEventListener("pagehide", releaseRows, { signal });
    outbox.addEventListener("change", () => this.#updateBadges(), { signal });
    outbox.addEventListener("rejected", (event) => this.#returnToRow(event), { signal });
    this.#showCurrentRow();
  }

  #fetchMore() {
    const heldCount = this.#rows.filter(isUnlabelled).length; // the service returns these again
    this.#pendingFetch ??= this.#session
      .fetchRows({ k: BATCH_SIZE + heldCount })
      .then(({ rows }) => {
        const knownIds = new Set(this.#rows.map(({ id }) => id));
        const newRows = rows.filter(({ id }) => !knownIds.has(id));
        this.#isExhausted = !newRows.length;
        this.#rows.push(...newRows);
      })
      .finally(() => {
        this.#pendingFetch = null;
      });
    return this.#pendingFetch;
  }

  #showCurrentRow() {
    const row = this.#rows.at(this.#index);
    this.#showChoices();
    cancelLoad(this.#viewer);
    if (row) {
      this.#renderStrip();
      setChildren(this.#viewer, createRowView(this.#session, row), this.#strip);
      this.#prefetchRows();
    } else if (this.#isExhausted) {
      setChildren(this.#viewer, this.#createEndMessage());
    } else {
      loadContent(this.#viewer, createSpinner("Finding the next photos"), async (signal) => {
        await this.#fetchMore();
        if (!signal.aborted) this.#showCurrentRow();
        return null;
      });
    }
  }

  #showChoices() {
    const row = this.#rows.at(this.#index);
    const back = { key: "ArrowLeft", symbol: "←", text: "Back", isEnabled: this.#index > 0 };
    const isSkip = row !== undefined && isUnlabelled(row);
    const forward = {
      key: "ArrowRight",
      symbol: "→",
      text: isSkip ? "Skip" : "Next",
      isEnabled: Boolean(row),
    };
    const steps = [{ ...back, action: () => this.#moveTo(this.#index - 1) }];
    if (!(isSkip && this.#isAudit)) steps.push({ ...forward, action: () => this.#moveTo(this.#index + 1) });
    this.#choices.showRow(row, steps);
  }

  /** Whether skipping a row would bias the sample. */
  get #isAudit() {
    return this.#session.queue === "random";
  }

  /** A failed request is repeated, and reported, when its row or photo is due. */
  #prefetchRows() {
    const upcomingRows = this.#rows.slice(this.#index + 1);
    if (upcomingRows.length < MIN_UPCOMING_ROWS && !this.#isExhausted) this.#fetchMore().catch(() => {});
    for (const row of upcomingRows.slice(0, PRELOADED_PHOTO_COUNT)) {
      fetchThumbnailUrl(this.#session.photoTable, row.after_id ?? row.id, PHOTO_SIZE).catch(() => {});
    }
  }

  #renderStrip() {
    const start = Math.max(0, this.#index - STRIP_ROWS_BEFORE);
    const buttons = this.#rows.slice(start, start + STRIP_LENGTH).map((row, offset) => {
      const index = start + offset;
      const disabled = this.#isAudit && index > 0 && isUnlabelled(this.#rows[index - 1]);
      return createElement(
        "button.unstyled.side",
        {
          value: row.id,
          "aria-current": index === this.#index,
          disabled,
          onclick: () => this.#moveTo(index),
        },
        createPhoto(this.#session.photoTable, row.after_id ?? row.id),
        createElement("span.badge"),
      );
    });
    setChildren(this.#strip, buttons);
    this.#updateBadges();
  }

  #updateBadges() {
    for (const button of this.#strip.querySelectorAll("button")) {
      const row = this.#rows.find(({ id }) => id === button.value);
      const text = row && !isUnlabelled(row) && (row.assignedLabel ?? "?");
      if (button.lastElementChild) setChildren(button.lastElementChild, text);
    }
  }

  #createEndMessage() {
    const onclick = () => {
      this.#rows = this.#rows.filter((row) => !isUnlabelled(row));
      this.#isExhausted = false;
      this.#moveTo(this.#rows.length);
    };
    const scope = this.#session.where ? "selection" : "queue";
    return createMessage(
      "check",
      `Nothing is left in this ${scope}`,
      createElement("p", "Retrain, or switch to another queue. Other reviewers may still hold some photos."),
      createElement("button", { onclick }, "Check again"),
    );
  }

  /** @param {number} index */
  #moveTo(index) {
    this.#index = Math.max(0, Math.min(index, this.#rows.length));
    this.#showCurrentRow();
    this.#renewReservations().catch(() => {}); // a label that conflicts as a result is still reported
  }

  /** Drops the upcoming rows that went to other reviewers while this tab was idle. */
  async #renewReservations() {
    const lostIds = await this.#session.renewRows(this.#rows.filter(isUnlabelled));
    // The current row stays, so that a key which is meant for it cannot label another.
    const lostRows = this.#rows
      .slice(this.#index + 1)
      .filter((row) => isUnlabelled(row) && lostIds.includes(row.id));
    if (!lostRows.length || this.#session.signal.aborted) return;
    this.#rows = this.#rows.filter((row) => !lostRows.includes(row));
    this.#renderStrip();
    showToast(`${formatCount(lostRows.length, "photo")} went to another reviewer while you were away.`);
  }

  /** @param {Label} label */
  #assignLabel(label) {
    this.#session.saveLabel(this.#rows[this.#index], label);
    this.#moveTo(this.#index + 1);
  }

  /** @param {Event} event Its `detail` is a row whose label was rejected. */
  #returnToRow(event) {
    const index = this.#rows.indexOf(/** @type {CustomEvent<ReviewRow>} */ (event).detail);
    if (index >= 0 && index <= this.#index) this.#moveTo(index);
  }
}
