// The dialog that shows one photo with all of its columns.

/** @import { Value } from "./types.js" */

import { getJson } from "./api.js";
import { createElement } from "./dom.js";
import { formatCount, formatValue } from "./format.js";
import { createPhoto } from "./photos.js";
import { buildScreenUrl } from "./state.js";
import { createIconButton, createSpinner, loadContent } from "./ui.js";

const PHOTO_SIZE = 1024;

/** Closes the dialog, if it is open. */
export function closeDetails() {
  for (const dialog of document.querySelectorAll("dialog")) {
    if (dialog.matches(".details")) dialog.close();
  }
}

/**
 * @param {string} table
 * @param {string} id
 * @param {string | null} [searchUrl] The link of "Find similar photos", or null to omit it.
 */
export function showDetails(table, id, searchUrl = buildScreenUrl("search", { table, id })) {
  const columnPanel = createElement(".columns");
  const dialog = createElement(
    "dialog.details",
    createPhoto(table, id, PHOTO_SIZE),
    createElement(
      "section",
      createElement("header", createElement("h2", "Photo"), createIconButton("close", "Close", closeDetails)),
      columnPanel,
      searchUrl &&
        createElement("a.button.primary", { href: searchUrl, onclick: closeDetails }, "Find similar photos"),
    ),
  );
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", (event) => {
    // The second click of a double click on a photo lands on the backdrop.
    if (event.target === dialog && event.detail < 2) dialog.close();
  });
  document.body.append(dialog);
  dialog.showModal();

  /**
   * @param {Record<string, Value>} loadedValues
   * @param {string[]} [names] Without it, a large table's stale columns are listed and not recomputed.
   */
  function loadColumns(loadedValues, names) {
    const spinner = createSpinner(names ? "Computing them for the whole table" : "Reading its columns");
    loadContent(columnPanel, spinner, async (signal) => {
      const query = [["table", table], ["id", id], ...(names ?? []).map((name) => ["columns", name])];
      const { _stale: staleNames, ...values } = await getJson("row", query, signal);
      const row = { ...loadedValues, ...values };
      const terms = Object.entries(row)
        .filter(([, value]) => value != null)
        .map(([name, value]) => [createElement("dt", name), createElement("dd", formatValue(value))]);
      const onclick = () => loadColumns(row, staleNames);
      return [
        createElement("dl", terms),
        staleNames &&
          createElement(
            "button.more",
            { onclick },
            `Compute ${formatCount(staleNames.length, "stale column")}`,
          ),
      ];
    });
  }
  loadColumns({});
}
