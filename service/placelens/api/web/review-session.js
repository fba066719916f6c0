// One visit to a review queue: its requests, and the reservations that keep its rows from other reviewers.

/** @import { Label, Queue, ReviewResponse, ReviewRow, RunSummary } from "./run-types.js" */

import { buildRunPath, postJson } from "./api.js";
import { outbox } from "./label-outbox.js";
import { getToken } from "./token.js";

const RESERVE_MINUTES = 5;
const RENEWAL_INTERVAL_MS = 60_000;
const REFRESH_DELAY_MS = 500;
const MAX_REQUEST_ROWS = 1000;
/** @type {Partial<Record<Queue, string>>} The history's queue for a label given in a list of labelled rows. */
const CORRECTION_QUEUES = { reviewed: "correction", audited: "random" };

export const getReviewerName = () => localStorage.getItem("reviewerName") ?? "";

/** @param {string} name */
export const setReviewerName = (name) => localStorage.setItem("reviewerName", name.trim());

/** Returns the holder of this tab's reservations, which survives a reload. */
function getReservationHolder() {
  const holder =
    sessionStorage.getItem("reservationHolder") ?? crypto.getRandomValues(new Uint32Array(3)).join("-");
  sessionStorage.setItem("reservationHolder", holder);
  return holder;
}

/** Dispatches "update" after each response. */
export class ReviewSession extends EventTarget {
  /** @type {ReviewResponse | null} */
  response = null;
  #lastRenewalTime = Number.NEGATIVE_INFINITY;

  /**
   * @param {object} options
   * @param {RunSummary} options.run
   * @param {Queue} options.queue
   * @param {string} options.table
   * @param {string | null} options.where An SQL condition on the rows.
   * @param {string | undefined} options.captionColumn
   * @param {AbortSignal} options.signal
   */
  constructor({ run, queue, table, where, captionColumn, signal }) {
    super();
    this.run = run;
    this.queue = queue;
    this.table = table;
    this.where = where;
    this.captionColumn = captionColumn;
    this.signal = signal;
    let refreshTimer = 0;
    const refreshCounts = () => signal.aborted || this.fetchRows({ k: 0 }).catch(() => {}); // the next label retries
    const scheduleRefresh = () => {
      clearTimeout(refreshTimer);
      refreshTimer = setTimeout(refreshCounts, REFRESH_DELAY_MS);
    };
    outbox.addEventListener("saved", scheduleRefresh, { signal });
  }

  get photoTable() {
    return this.response?.photo_table ?? this.table;
  }

  /**
   * Fetches rows, and reserves those that are yet to be labelled.
   * @param {{k: number, offset?: number, label?: string | null, where?: string}} options
   * @returns {Promise<ReviewResponse>}
   */
  async fetchRows(options) {
    await outbox.flush();
    const { queue, table, where } = this;
    const reservation = { by: getReservationHolder(), reserve_minutes: RESERVE_MINUTES };
    const body = {
      queue,
      table,
      where,
      ...reservation,
      ...options,
      k: Math.min(options.k, MAX_REQUEST_ROWS),
    };
    // Without the signal, because the service reserves the rows even if the request is aborted.
    /** @type {ReviewResponse} */
    const response = await postJson(buildRunPath(this.run.name, "/review"), body);
    this.response = response;
    if (this.signal.aborted && response.total === null) this.releaseRows(response.rows);
    this.signal.throwIfAborted();
    this.dispatchEvent(new Event("update"));
    return response;
  }

  /**
   * @param {ReviewRow} row
   * @param {Label} label
   */
  saveLabel(row, label) {
    const fields = {
      table: this.table,
      column: this.run.label,
      queue: CORRECTION_QUEUES[this.queue] ?? this.queue,
      run: this.run.name,
      by: getReviewerName() || null,
    };
    outbox.addLabel({ fields, photoTable: this.photoTable, row, label });
  }

  /**
   * Extends the reservations of `rows`, at most once a minute. Returns the ids that others hold by now.
   * @param {ReviewRow[]} rows
   * @returns {Promise<string[]>}
   */
  async renewRows(rows) {
    if (!rows.length || Date.now() - this.#lastRenewalTime < RENEWAL_INTERVAL_MS) return [];
    this.#lastRenewalTime = Date.now();
    const { unavailable } = await postJson("reservations", this.#buildReservation(rows, RESERVE_MINUTES));
    return unavailable;
  }

  /**
   * Releases `rows`, even while the tab closes. If that fails, their reservations expire.
   * @param {ReviewRow[]} rows
   */
  releaseRows(rows) {
    if (!rows.length) return;
    this.#lastRenewalTime = Number.NEGATIVE_INFINITY;
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${getToken()}` };
    const body = JSON.stringify(this.#buildReservation(rows, 0));
    fetch("v1/reservations", { method: "POST", headers, body, keepalive: true }).catch(() => {});
  }

  /**
   * @param {ReviewRow[]} rows
   * @param {number} minutes
   */
  #buildReservation(rows, minutes) {
    const ids = rows.slice(-MAX_REQUEST_ROWS).map(({ id }) => id);
    return { table: this.table, column: this.run.label, ids, by: getReservationHolder(), minutes };
  }
}
