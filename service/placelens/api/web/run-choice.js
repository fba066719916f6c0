// Which runs a screen can show, and what it does when the link names none.

/** @import { RunSummary } from "./run-types.js" */
/** @import { Settings } from "./types.js" */

import { createElement } from "./dom.js";
import { getCurrentRun } from "./state.js";
import { createCommand, createMessage } from "./ui.js";

/** @param {RunSummary} run */
export const isReviewable = (run) => !run.bag && run.classes.length > 0;

/**
 * Returns the tab's current run if it is in `names`, or else the latest retraining round of the first.
 * @param {string[]} names Not empty.
 */
export function chooseDefaultRun(names) {
  /** @param {string} name */
  const removeRound = (name) => name.replace(/-r\d+$/, "");
  const rounds = names.filter((name) => removeRound(name) === removeRound(names[0]));
  rounds.sort((left, right) => right.localeCompare(left, "en", { numeric: true }));
  return names.find((name) => name === getCurrentRun()) ?? rounds[0];
}

/**
 * @param {Settings} settings
 * @param {string} text
 */
export const createNoRunsMessage = (settings, text) =>
  createMessage(
    "chart",
    "There is no run yet",
    createElement("p", text),
    createCommand(settings, "train --label COLUMN --name NAME"),
  );
