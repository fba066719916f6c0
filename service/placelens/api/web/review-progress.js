// The number of reviewed labels, the audit, and the reviewer's name.

/** @import { ReviewSession } from "./review-session.js" */
/** @import { Audit } from "./run-types.js" */

import { createElement, setChildren } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";
import { getReviewerName, setReviewerName } from "./review-session.js";
import { createNoteList } from "./ui.js";

const MAX_NAME_LENGTH = 100;

/** @param {ReviewSession} session */
export function createProgressPanel(session) {
  const figures = createElement("div");
  const nameInput = createElement("input", {
    value: getReviewerName(),
    placeholder: "Saved with your labels",
    maxLength: MAX_NAME_LENGTH,
    oninput: () => setReviewerName(nameInput.value),
    onkeydown: (event) => {
      if (event.key === "Enter" || event.key === "Escape") nameInput.blur();
    },
  });
  function showProgress() {
    if (!session.response) return;
    const { audit, reviewed, notes } = session.response;
    const reviewedTile = createTile("Reviewed", formatCount(reviewed), "labels for retraining");
    setChildren(
      figures,
      createElement(".two-columns", reviewedTile, createAuditTile(audit)),
      createNoteList(notes),
    );
  }
  showProgress();
  session.addEventListener("update", showProgress);
  const nameField = createElement("label.row.reviewer", createElement("span.muted", "Your name"), nameInput);
  return createElement("section.panel.progress", figures, nameField);
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} text
 */
const createTile = (title, value, text) =>
  createElement(
    ".tile",
    createElement("span.muted", title),
    createElement("strong", value),
    createElement("span.muted", text),
  );

/**
 * Shows the accuracy as the headline only if no prediction in it can be in sample.
 * @param {Audit} audit
 */
function createAuditTile(audit) {
  const title = "Audit accuracy";
  if (!audit.interval) {
    return createTile(title, "–", audit.sampled ? "No sampled photo counts yet" : "Label the random sample");
  }
  const interval = audit.interval.map((end) => formatPercent(end, 0)).join(" to ");
  const summary = `${formatCount(audit.agreed)} of ${formatCount(audit.compared)} right`;
  if (audit.unverified) return createTile(title, "–", `${summary}, but they may have trained the run`);
  return createTile(title, formatPercent(audit.accuracy, 0), `${summary}; 95% interval ${interval}`);
}
