// The router: fetches the store's overview, then renders the screen that the link names.

/** @import { Child, ScreenContext, Settings, StoreOverview } from "./types.js" */

import { getJson } from "./api.js";
import { closeDetails } from "./details.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { renderExploreScreen } from "./explore/screen.js";
import { formatCount } from "./format.js";
import { renderReviewPage } from "./review.js";
import { renderRunPage } from "./run.js";
import { renderSearchPage } from "./search.js";
import {
  buildScreenUrl,
  getCurrentRun,
  getScreenName,
  LinkError,
  restoreScrollPosition,
  startRouting,
} from "./state.js";
import { storeTokenFromUrl } from "./token.js";
import { createMessage, createSpinner, loadContent } from "./ui.js";

/**
 * @typedef {object} Screen
 * @property {string} title
 * @property {(context: ScreenContext) => Promise<Child>} render
 * @property {boolean} [usesRun] Whether its tab opens the current run.
 */

/** @type {Record<string, Screen>} In the order of the tabs. */
const SCREENS = {
  search: { title: "Search", render: renderSearchPage },
  explore: { title: "Explore", render: renderExploreScreen },
  runs: { title: "Runs", render: renderRunPage, usesRun: true },
  review: { title: "Review", render: renderReviewPage, usesRun: true },
};

const tabs = new Map(Object.entries(SCREENS).map(([name, { title }]) => [name, createElement("a", title)]));
/** @type {string[]} */
let runNames = [];

const findScreen = () => (Object.hasOwn(SCREENS, getScreenName()) ? SCREENS[getScreenName()] : null);

function updateTabs() {
  const run = runNames.find((name) => name === getCurrentRun());
  for (const [name, tab] of tabs) {
    tab.href = buildScreenUrl(name, { run: SCREENS[name].usesRun && run });
    tab.ariaCurrent = name === getScreenName() ? "page" : null;
  }
}

/**
 * @param {StoreOverview} store
 * @param {Settings} settings
 */
function renderSummary(store, settings) {
  const photoCount = store.tables.find((table) => table.name === "photos")?.rows ?? 0;
  const parts = [formatCount(photoCount, "photo"), formatCount(store.runs.length, "run")];
  if (settings.read_only) parts.push("read-only");
  setChildren(getElement("#summary"), parts.join(" · "));
}

/** @param {string} text */
function createLinkErrorMessage(text) {
  const href = buildScreenUrl(findScreen() ? getScreenName() : "search");
  return createMessage(
    "alert",
    "This link cannot be opened",
    createElement("p", { role: "alert" }, text),
    createElement("a.button", { href }, `Open ${findScreen()?.title ?? "Search"}`),
  );
}

async function renderScreen() {
  const screen = findScreen();
  document.title = screen ? `${screen.title} · placelens` : "placelens";
  const isCurrent = await loadContent(
    getElement("main"),
    createSpinner("Opening the store"),
    async (signal) => {
      if (!screen) return createLinkErrorMessage(`There is no screen named “${getScreenName()}”.`);
      const [store, settings] = await Promise.all([
        getJson("store", null, signal),
        getJson("settings", null, signal),
      ]);
      runNames = store.runs;
      updateTabs();
      renderSummary(store, settings);
      try {
        return await screen.render({ store, settings, signal });
      } catch (error) {
        if (error instanceof LinkError) return createLinkErrorMessage(error.message);
        throw error;
      }
    },
  );
  if (isCurrent) restoreScrollPosition();
}

setChildren(getElement("nav"), [...tabs.values()]);
storeTokenFromUrl();
addEventListener("popstate", closeDetails);
startRouting({ onrender: renderScreen, onchange: updateTabs });
