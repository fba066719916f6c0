// The dialog that saves the selection as a column, and can then open it in Review.

/** @import { ExploreModel } from "./model.js" */
/** @import { RunSummary } from "../run-types.js" */

import { getJson, postJson } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { chooseDefaultRun, isReviewable } from "../run-choice.js";
import { buildScreenUrl, navigateTo, refreshScreen } from "../state.js";
import { getErrorText, showToast } from "../ui.js";

/** @param {string[]} columnNames */
function suggestName(columnNames) {
  const takenNames = new Set(columnNames.map((name) => name.toLowerCase()));
  let name = "selection";
  for (let number = 2; takenNames.has(name); number++) name = `selection_${number}`;
  return name;
}

/**
 * Shows the dialog only if Review has a run for this table, so that no column is saved in vain.
 * @param {ExploreModel} model
 */
export async function sendToReview(model) {
  try {
    /** @type {RunSummary[]} */
    const allRuns = await getJson("runs", null, model.signal);
    const runs = allRuns.filter((run) => isReviewable(run) && run.table === model.table.name);
    if (runs.length) showSaveDialog(model, chooseDefaultRun(runs.map(({ name }) => name)));
    else showToast("Review needs a run that gives each of these photos a class. Train one first.", "error");
  } catch (error) {
    if (!model.signal.aborted) showToast(getErrorText(error), "error");
  }
}

/**
 * @param {ExploreModel} model
 * @param {string} [run] The run that Review opens after the save.
 */
export function showSaveDialog(model, run) {
  if (document.querySelector(".save-selection")) return; // after a double click
  const selectionRequest = model.buildSelectionRequest();
  const nameInput = createElement("input", {
    value: suggestName(Object.keys(model.table.columns)),
    required: true,
    spellcheck: false,
  });
  const errorText = createElement("p.error-text", { role: "alert", hidden: true });
  const saveButton = createElement("button.primary", run ? "Save and review" : "Save");
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    saveButton.disabled = true;
    try {
      const name = nameInput.value.trim();
      const { column, selected } = await postJson("explore/columns", { ...selectionRequest, name });
      dialog.close();
      showToast(`Saved the column “${column}”, which is true for ${formatCount(selected, "photo")}.`);
      if (model.signal.aborted) return;
      if (run) navigateTo(buildScreenUrl("review", { run, selection: column }));
      else refreshScreen();
    } catch (error) {
      setChildren(errorText, getErrorText(error));
      errorText.hidden = false;
      saveButton.disabled = false;
    }
  };
  /** @type {HTMLDialogElement} */
  const dialog = createElement(
    "dialog.save-selection",
    { onclose: () => dialog.remove() },
    createElement(
      "form",
      { onsubmit },
      createElement("h2", run ? "Send the selection to Review" : "Save the selection"),
      createElement(
        "p.muted",
        "A new column will be true for the selected photos, and false for the others.",
      ),
      createElement("label.select", createElement("span", "Column name"), nameInput),
      errorText,
      createElement(
        "footer.row",
        createElement("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        saveButton,
      ),
    ),
  );
  addEventListener("popstate", () => dialog.close(), { once: true, signal: model.signal });
  document.body.append(dialog);
  dialog.showModal();
  nameInput.select();
}
