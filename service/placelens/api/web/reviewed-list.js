// The rows that have a reviewed label or an audit label, and the correction of one of them.

/** @import { ReviewState } from "./review.js" */
/** @import { ReviewSession } from "./review-session.js" */
/** @import { ReviewRow } from "./run-types.js" */

import { ClassChoices } from "./class-choices.js";
import { createElement } from "./dom.js";
import { formatLabel, outbox } from "./label-outbox.js";
import { createPager, getPageRange } from "./pager.js";
import { createRowPhotos } from "./photos.js";
import { createReviewLayout, createRowView } from "./review-viewer.js";
import { quoteText } from "./sql.js";
import { LinkError, refreshScreen } from "./state.js";
import { createMessage, createSegmentedControl, createSelect } from "./ui.js";

const LIST_TITLES = { reviewed: "For retraining", audited: "For the audit" };
const ALL_CLASSES = "All classes";

/**
 * Returns who gave the row its label, and which label that replaced.
 * @param {ReviewRow} row
 */
function describeHistory(row) {
  const earlierAuthor = row.earlier_by ? `, from ${row.earlier_by}` : "";
  const parts = [
    row.by && `From ${row.by}`,
    row.replaced && `Earlier: ${formatLabel(row.earlier_label)}${earlierAuthor}`,
  ];
  return parts.filter(Boolean).join(". ");
}

/**
 * @param {ReviewSession} session
 * @param {ReviewState} state
 */
export async function renderReviewedList(session, state) {
  const { label, page } = state.values;
  const { rows, total, classes } = await session.fetchRows({ label, ...getPageRange(page) });
  outbox.addEventListener("saved", refreshScreen, { signal: session.signal }); // after a retry or a conflict
  /** @param {ReviewRow} row */
  const createCard = (row) =>
    createElement(
      "a.card.reviewed-card",
      { href: state.buildUrl({ photo: row.id }) },
      createRowPhotos(session.photoTable, row),
      createElement("span.title", formatLabel(row.label)),
      createElement("span.muted", describeHistory(row)),
    );
  const listName = session.queue === "audited" ? "audited" : "reviewed";
  const sourceQueues = listName === "audited" ? "Random sample" : "Least certain or Likely errors";
  const panel = createElement(
    "section.panel.reviewed-list",
    createElement(
      ".row",
      createSegmentedControl("Labels", LIST_TITLES, listName, (queue) => state.update({ queue, page: 1 })),
      createSelect("Show", [ALL_CLASSES, ...classes.map(String)], label, (name) =>
        state.update({ label: name === ALL_CLASSES ? null : name, page: 1 }),
      ),
      outbox.createStatus(session.signal),
    ),
    total
      ? [
          createPager({ page, total, noun: "label", onchange: (page) => state.update({ page }) }),
          createElement(
            rows.some((row) => "before_id" in row) ? ".grid.wide" : ".grid",
            rows.map(createCard),
          ),
        ]
      : createMessage(
          "photo",
          label === null ? "No labels yet" : `No label is ${label}`,
          createElement("p", `The labels that you give under ${sourceQueues} appear here.`),
        ),
  );
  return createReviewLayout(session, panel);
}

/**
 * @param {ReviewSession} session
 * @param {ReviewState} state
 * @param {string} id
 */
export async function renderCorrection(session, state, id) {
  const [row] = (await session.fetchRows({ k: 1, where: `id = ${quoteText(id)}` })).rows;
  if (!row) throw new LinkError(`The photo “${id}” has no label in this list.`);
  row.savedLabel = row.label;
  row.assignedLabel = row.label;
  const showList = () => state.update({ photo: null });
  const choices = new ClassChoices(session, (label) => {
    session.saveLabel(row, label);
    showList();
  });
  choices.showRow(row, [
    { key: "Escape", symbol: "Esc", text: "Back to the list", isEnabled: true, action: showList },
  ]);
  const history = createElement("p.muted", describeHistory(row));
  const viewer = createElement("section.panel.viewer", createRowView(session, row), history);
  return createReviewLayout(session, viewer, choices.element);
}
