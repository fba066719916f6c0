// The Runs screen: a run's metrics, its confusion matrix, and a map of its bags.

/** @import { RunRecord } from "./run-types.js" */
/** @import { ScreenContext } from "./types.js" */

import { buildRunPath, getJson } from "./api.js";
import { COLOUR_MODES } from "./bag-colours.js";
import { createBagPanel } from "./bags.js";
import { createConfusionPanels } from "./confusion.js";
import { createElement, createIcon } from "./dom.js";
import { formatCount } from "./format.js";
import { definePage } from "./pager.js";
import { defineChoice, defineText } from "./parameters.js";
import { chooseDefaultRun, createNoRunsMessage } from "./run-choice.js";
import { createBaselinesPanel, createClassesPanel, createMetricTiles } from "./run-metrics.js";
import { getUnitNoun } from "./run-photos.js";
import { buildScreenUrl, navigateTo, ScreenState } from "./state.js";
import { createNoteList, createSelect } from "./ui.js";

/** @typedef {ScreenState<ReturnType<typeof defineParameters>>} RunState */

/** @param {string[]} runNames */
const defineParameters = (runNames) => ({
  run: defineChoice(runNames, chooseDefaultRun(runNames)),
  label: defineText(), // with `prediction`, a cell of the confusion matrix
  prediction: defineText(),
  page: definePage(),
  bag: defineText(),
  bagPage: definePage(),
  colour: defineChoice(COLOUR_MODES, "errors"),
});

/** @param {ScreenContext} context */
export async function renderRunPage({ store, settings, signal }) {
  if (!store.runs.length) {
    return createNoRunsMessage(settings, "Train one on a column of labels, then reload.");
  }
  const state = new ScreenState(defineParameters(store.runs), signal);
  state.update({}, { replace: true }); // writes a default run into the link
  const name = state.values.run;
  /** @type {RunRecord} */
  const run = { ...(await getJson(buildRunPath(name), null, signal)), name };
  return createElement(
    ".run",
    createHeader(run, store.runs),
    createElement(
      `p.verdict.${run.photos_help ? "good" : "warn"}`,
      createIcon(run.photos_help ? "check" : "alert"),
      run.verdict,
    ),
    createMetricTiles(run),
    run.task.bag !== null && createBagPanel(run, settings, state),
    run.confusion && createConfusionPanels(run, run.confusion, state),
    createElement(
      ".two-columns",
      createBaselinesPanel(run),
      run.per_class.length > 0 && createClassesPanel(run),
    ),
    run.notes.length > 0 &&
      createElement("section.panel", createElement("h2", "Notes"), createNoteList(run.notes)),
  );
}

/**
 * @param {RunRecord} run
 * @param {string[]} runNames
 */
function createHeader(run, runNames) {
  const summaryParts = [
    `Predicts ${run.task.label}${run.task.bag ? ` for each ${run.task.bag}` : ""}`,
    run.inputs.sets.map((set) => set.name).join(" + "),
    `${formatCount(run.counts.tested, getUnitNoun(run))} tested`,
    run.split.description,
  ];
  return createElement(
    "header.row",
    createElement(".grow", createElement("h1", run.name), createElement("p.muted", summaryParts.join(" · "))),
    createSelect("Run", runNames, run.name, (name) => navigateTo(buildScreenUrl("runs", { run: name }))),
    !run.task.bag &&
      run.classes.length > 0 &&
      createElement("a.button", { href: buildScreenUrl("review", { run: run.name }) }, "Review labels"),
  );
}
