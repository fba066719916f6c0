// Messages that say what to run when the store cannot yet be searched, or not in every way.

/** @import { Child, SetOverview, Settings, TableOverview } from "./types.js" */

import { createElement, createIcon } from "./dom.js";
import { formatCount } from "./format.js";
import { createCommand, createMessage } from "./ui.js";

/** @param {Settings} settings */
export function createEmptyStoreMessage(settings) {
  return createMessage(
    "photo",
    "There are no photos yet",
    createElement("p", "Embed a directory of photos into this store, then reload."),
    createCommand(settings, "embed path/to/photos"),
  );
}

/**
 * @param {string} summary
 * @param {boolean} open
 * @param {...Child} content
 */
const createNotice = (summary, open, ...content) =>
  createElement(
    "details.search-notice",
    { open },
    createElement("summary", createIcon("info"), summary),
    content,
  );

/**
 * @param {Settings} settings
 * @param {TableOverview} table
 * @param {SetOverview | undefined} set The selected vector set.
 * @param {(name: string) => void} onselect Selects another vector set.
 * @returns {Child}
 */
export function createSearchNotices(settings, table, set, onselect) {
  const hasPhotos = "uri" in table.columns;
  /** @param {string} [encoder] */
  const createEmbedCommand = (encoder) => {
    const encoderOption = encoder ? ` --encoder ${encoder}` : "";
    const tableOption = table.name === "photos" ? "" : ` --table ${table.name}`;
    return createCommand(settings, `embed${encoderOption}${tableOption}`);
  };
  if (!set) {
    const instruction = createElement("p", "Embed them, then reload.");
    const summary = "These photos are not embedded yet, so they can be filtered but not searched";
    return hasPhotos && createNotice(summary, true, instruction, createEmbedCommand());
  }

  /** @type {Child[]} */
  const notices = [];
  if (set.takes_photos && set.vectors < table.rows) {
    const count = formatCount(table.rows - set.vectors);
    notices.push(
      createNotice(
        `Search omits ${count} of ${formatCount(table.rows, "photo")}, which ${set.name} has not embedded`,
        false,
        createElement("p", "Run this, then reload. It also reports any photo that cannot be read."),
        createEmbedCommand(set.name),
      ),
    );
  }
  if (set.takes_text) return notices;
  const textSet = table.vector_sets.find((candidate) => candidate.takes_text);
  const summary = `${set.name} cannot search by words`;
  if (textSet) {
    const button = createElement("button", { onclick: () => onselect(textSet.name) }, `Use ${textSet.name}`);
    notices.push(createElement("p.search-notice.row", createIcon("info"), `${summary}.`, button));
  } else if (hasPhotos) {
    const instruction = createElement(
      "p",
      "Embed the photos with an encoder that also reads text, then reload.",
    );
    notices.push(
      createNotice(`${summary}. How to enable it`, false, instruction, createEmbedCommand("siglip2")),
    );
  }
  return notices;
}
