// Paging through a list of rows.

import { createElement } from "./dom.js";
import { formatCount } from "./format.js";
import { defineInteger } from "./parameters.js";

const PAGE_SIZE = 24;
const MAX_PAGE = 10_000_000;

export const definePage = () => defineInteger({ min: 1, max: MAX_PAGE, defaultValue: 1 });

/**
 * Returns the request parameters that select `page`.
 * @param {number} page From 1.
 */
export const getPageRange = (page) => ({ k: PAGE_SIZE, offset: (page - 1) * PAGE_SIZE });

/**
 * Returns the position of `page` among `total` rows, with buttons if there are other pages.
 * @param {object} options
 * @param {number} options.page
 * @param {number} options.total
 * @param {string} options.noun What a row is, in the singular.
 * @param {(page: number) => void} options.onchange
 */
export function createPager({ page, total, noun, onchange }) {
  const lastPage = Math.max(1, Math.ceil(total / PAGE_SIZE));
  const { offset } = getPageRange(page);
  const hasOtherPages = lastPage > 1 || page > 1;
  let prefix = "";
  if (page > lastPage) prefix = `Page ${formatCount(page)} is past the end of `;
  else if (hasOtherPages) {
    prefix = `${formatCount(offset + 1)} to ${formatCount(Math.min(total, offset + PAGE_SIZE))} of `;
  }
  const showPrevious = () => onchange(Math.min(page - 1, lastPage));
  return createElement(
    ".row.pager",
    createElement("span.muted.grow", prefix, formatCount(total, noun)),
    hasOtherPages && [
      createElement("button", { disabled: page === 1, onclick: showPrevious }, "Previous"),
      createElement("button", { disabled: page >= lastPage, onclick: () => onchange(page + 1) }, "Next"),
    ],
  );
}
