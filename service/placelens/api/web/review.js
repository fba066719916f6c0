// The Review screen: the choice of a run and a queue, and retraining.

/** @import { RunRecord, RunSummary } from "./run-types.js" */
/** @import { ScreenContext, StoreOverview, TableOverview } from "./types.js" */

import { buildRunPath, getJson, postJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { outbox } from "./label-outbox.js";
import { definePage } from "./pager.js";
import { defineChoice, defineText } from "./parameters.js";
import { findCaptionColumn } from "./photos.js";
import { QueueView } from "./review-queue.js";
import { ReviewSession } from "./review-session.js";
import { renderCorrection, renderReviewedList } from "./reviewed-list.js";
import { chooseDefaultRun, createNoRunsMessage, isReviewable } from "./run-choice.js";
import { quoteIdentifier } from "./sql.js";
import { buildScreenUrl, LinkError, ScreenState } from "./state.js";
import {
  createChip,
  createErrorMessage,
  createMessage,
  createSegmentedControl,
  createSelect,
  getErrorText,
  showToast,
} from "./ui.js";

/** @typedef {ScreenState<ReturnType<typeof defineParameters>>} ReviewState */

const QUEUE_TITLES = {
  uncertain: "Least certain",
  errors: "Likely errors",
  random: "Random sample",
  reviewed: "Reviewed",
};
const QUEUE_DESCRIPTIONS = {
  uncertain: "The photos that the run is least sure of. These labels train the next round.",
  errors: "The photos whose label the run most strongly contradicts. These labels train the next round.",
  random: "A random sample, with the predictions hidden. These labels audit the run, and never train one.",
  reviewed: "The labels that train the next round, newest first. Choose a photo to correct its label.",
  audited: "The labels of the random sample, newest first. Choose a photo to correct its label.",
};
const LIST_DEFAULTS = { label: null, page: 1, photo: null };

/** @param {StoreOverview} store */
function defineParameters(store) {
  const tableNames = store.tables.map(({ name }) => name);
  return {
    run: defineChoice(store.runs, null),
    queue: defineChoice(["uncertain", "errors", "random", "reviewed", "audited"], "uncertain"),
    table: defineChoice(tableNames, null), // of the audit
    selection: defineText(), // a boolean column
    label: defineText(),
    page: definePage(),
    photo: defineText(),
  };
}

/** @param {TableOverview} table */
const hasPairs = (table) => "before_id" in table.columns;

/** @param {ReviewState} state */
const isAudit = (state) => state.values.queue === "random" || state.values.queue === "audited";

/**
 * @param {StoreOverview} store
 * @param {string} name
 */
const findTable = (store, name) => store.tables.find((table) => table.name === name);

/** @param {ScreenContext} context */
export async function renderReviewPage({ store, settings, signal }) {
  const state = new ScreenState(defineParameters(store), signal);
  const { queue, selection, photo } = state.values;
  /** @type {RunSummary[]} */
  const allRuns = await getJson("runs", null, signal);
  const reviewableRuns = allRuns.filter(isReviewable);
  const runs = reviewableRuns.filter(
    ({ table }) => selection === null || findTable(store, table)?.columns[selection] === "boolean",
  );
  const run = allRuns.find(({ name }) => name === state.values.run);
  if (run && !isReviewable(run)) return createUnsuitableRunMessage(run, runs, state);
  if (!reviewableRuns.length) {
    const text = "Review needs a run that gives each photo a class. Train one, then reload.";
    return createNoRunsMessage(settings, text);
  }
  if (settings.read_only) {
    const hint = createElement("p", "Start it without --read-only to label photos.");
    return createMessage("lock", "This service is read-only", hint);
  }
  if (run ? !runs.includes(run) : !runs.length) {
    const owner = run ? `the table ${run.table}` : "any run's table";
    throw new LinkError(`The selection “${selection}” is not a true-or-false column of ${owner}.`);
  }
  if (!run) {
    state.update({ run: chooseDefaultRun(runs.map(({ name }) => name)) }, { replace: true });
    return null; // the update renders the screen again
  }

  const table = (isAudit(state) && state.values.table) || run.table;
  const where = selection === null || isAudit(state) ? null : quoteIdentifier(selection);
  const captionColumn = findCaptionColumn(findTable(store, table));
  const session = new ReviewSession({ run, queue, table, where, captionColumn, signal });
  const header = [createHeader(store, runs, session, state), selection !== null && createSelectionBar(state)];
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur(); // keys now assign classes
  if (queue !== "reviewed" && queue !== "audited") {
    return createElement(".review", header, new QueueView(session).element);
  }
  const list = photo === null ? renderReviewedList(session, state) : renderCorrection(session, state, photo);
  return createElement(".review", header, await list.catch((error) => createErrorMessage(error)));
}

/**
 * @param {RunSummary} run
 * @param {RunSummary[]} alternatives
 * @param {ReviewState} state
 */
function createUnsuitableRunMessage(run, alternatives, state) {
  const reason = run.bag ? `labels each ${run.bag} as a whole` : "predicts a number";
  const links = alternatives.map(({ name }) =>
    createElement("a.button", { href: state.buildUrl({ run: name }) }, `Review ${name}`),
  );
  return createMessage(
    "info",
    `The run ${run.name} cannot be reviewed`,
    createElement("p", `Review is for runs that give each photo a class, and this one ${reason}.`),
    createElement(".row.alternatives", links),
  );
}

/**
 * @param {StoreOverview} store
 * @param {RunSummary[]} runs
 * @param {ReviewSession} session
 * @param {ReviewState} state
 */
function createHeader(store, runs, { run, queue, table }, state) {
  const takesPairs = store.tables.some((overview) => overview.name === run.table && hasPairs(overview));
  const auditableTables = store.tables.filter((overview) =>
    takesPairs ? hasPairs(overview) : overview.vector_sets.length > 0,
  );
  const tables = [...new Set([run.table, table, ...auditableTables.map(({ name }) => name)])];
  /** @param {keyof typeof QUEUE_TITLES} name */
  const selectQueue = (name) =>
    state.update({ ...LIST_DEFAULTS, queue: name === "reviewed" && isAudit(state) ? "audited" : name });
  const runNames = runs.map(({ name }) => name);
  return createElement(
    "header.row",
    createSegmentedControl("Queue", QUEUE_TITLES, queue === "audited" ? "reviewed" : queue, selectQueue),
    createElement("p.muted.grow", QUEUE_DESCRIPTIONS[queue]),
    isAudit(state) &&
      tables.length > 1 &&
      createSelect("Table", tables, table, (name) => state.update({ ...LIST_DEFAULTS, table: name })),
    createSelect("Run", runNames, run.name, (name) =>
      state.update({ ...LIST_DEFAULTS, run: name, table: null }),
    ),
    createElement("a.button", { href: buildScreenUrl("runs", { run: run.name }) }, "Results"),
    createRetrainButton(run, state),
  );
}

/** @param {ReviewState} state */
function createSelectionBar(state) {
  const text = isAudit(state)
    ? "The random sample ignores the selection, so that the audit describes the whole table."
    : "Only the photos in this selection are shown.";
  const chip = createChip(createElement("span", `Selection: ${state.values.selection}`), () =>
    state.update({ selection: null, page: 1 }),
  );
  return createElement(".row.review-selection", chip, createElement("span.muted", text));
}

/**
 * @param {RunSummary} run
 * @param {ReviewState} state
 */
function createRetrainButton(run, state) {
  const button = createElement("button.primary", "Retrain");
  button.onclick = async () => {
    setChildren(button, createElement(".spinner"), "Retraining…");
    button.disabled = true;
    try {
      await outbox.flush();
      if (outbox.error) throw outbox.error;
      /** @type {RunRecord} */
      const report = await postJson(buildRunPath(run.name, "/retrain"), {});
      showToast(
        `Trained ${report.name} on ${formatCount(report.counts.rows, "labelled row")}. ${report.notes.at(-1)}`,
      );
      state.update({ run: report.name });
    } catch (error) {
      showToast(getErrorText(error), "error");
    }
    setChildren(button, "Retrain");
    button.disabled = false;
  };
  return button;
}
