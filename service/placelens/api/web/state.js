// Application state and history. No other module uses `location` or `history`.
//
// The current history entry is the only copy of the state. Its URL fragment, #/SCREEN?NAME=VALUE, holds what
// a link shares, and `history.state` holds the private parameters and the scroll position. A screen declares
// its parameters (see parameters.js):
//
//   const state = new ScreenState({ run: defineChoice(store.runs, store.runs[0]) }, signal);
//   state.values.run;                       // typed and validated
//   state.update({ run: "trees" });         // adds a history entry
//   state.subscribe(["run"], showRun);      // optional: by default, a change renders the screen again

/** @import { Parameter } from "./parameters.js" */

/** @typedef {Record<string, Parameter<any>>} Schema */
/**
 * @template {Schema} S
 * @typedef {{[Name in keyof S]: S[Name]["defaultValue"]}} Values
 */
/** @typedef {{privateValues?: Record<string, string>, scrollY?: number}} EntryState */

const DEFAULT_SCREEN = "search";
const MAX_QUOTED_LENGTH = 80;
const SCROLL_SAVE_DELAY_MS = 200; // browsers limit the rate of replaceState

/** @type {ScreenState<any> | null} */
let activeState = null;
let routerCallbacks = { onrender() {}, onchange() {} };

/** A link that is malformed, or that names something which the store lacks. */
export class LinkError extends Error {}

/** @returns {EntryState} */
const getEntryState = () => history.state ?? {};

function parseFragment() {
  const [, screen, query] = /^#?\/?([^?]*)\??(.*)/s.exec(location.hash) ?? [];
  return { screen: screen || DEFAULT_SCREEN, query: new URLSearchParams(query) };
}

export const getScreenName = () => parseFragment().screen;

/** Returns the run that this tab's most recent link named. */
export const getCurrentRun = () => sessionStorage.getItem("run");

/**
 * Returns a link to `screen`. Parameters that are null, undefined, false or "" are omitted.
 * @param {string} screen
 * @param {Record<string, string | number | false | null | undefined>} [parameters]
 */
export function buildScreenUrl(screen, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(entries.map(([name, value]) => [name, String(value)]));
  return query.size ? `#/${screen}?${query}` : `#/${screen}`;
}

/**
 * Opens `url` in a new history entry, or in the current one with `replace`.
 * With `refresh`, the store's overview is fetched again, and the whole screen is rendered again.
 * @param {string} url
 * @param {{replace?: boolean, refresh?: boolean, privateValues?: Record<string, string>}} [options]
 */
export function navigateTo(url, { replace = false, refresh = false, privateValues = {} } = {}) {
  saveScrollPosition();
  const currentValues = getEntryState().privateValues ?? {};
  const isUnchanged =
    url === location.hash && JSON.stringify(privateValues) === JSON.stringify(currentValues);
  if (replace || isUnchanged) history.replaceState({ privateValues, scrollY }, "", url);
  else history.pushState({ privateValues }, "", url);
  if (refresh) activeState = null;
  handleNavigation();
}

/** Renders the current screen again, with a new overview of the store. */
export function refreshScreen() {
  activeState = null;
  routerCallbacks.onrender();
}

/** Scrolls to the current entry's saved position. Call it once the entry's content is in the document. */
export function restoreScrollPosition() {
  scrollTo(0, getEntryState().scrollY ?? 0);
}

/**
 * Removes `name` from the URL's query string, and returns its value.
 * @param {string} name
 */
export function popQueryParameter(name) {
  const url = new URL(location.href);
  const value = url.searchParams.get(name);
  url.searchParams.delete(name);
  history.replaceState(history.state, "", url);
  return value;
}

/**
 * Calls `onchange` after each navigation, and `onrender` if the current screen does not handle it.
 * @param {typeof routerCallbacks} callbacks
 */
export function startRouting(callbacks) {
  routerCallbacks = callbacks;
  history.scrollRestoration = "manual"; // the browser would scroll before the content has loaded
  let scrollTimer = 0;
  addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(saveScrollPosition, SCROLL_SAVE_DELAY_MS);
  });
  addEventListener("popstate", () => {
    clearTimeout(scrollTimer);
    handleNavigation();
  });
  handleNavigation();
}

function saveScrollPosition() {
  const isLoading = document.querySelector("main .loading") !== null; // a placeholder shortens the page
  if (!isLoading) history.replaceState({ ...getEntryState(), scrollY }, "");
}

function handleNavigation() {
  const run = parseFragment().query.get("run");
  if (run) sessionStorage.setItem("run", run);
  routerCallbacks.onchange();
  if (!activeState?.applyCurrentEntry()) refreshScreen();
}

/**
 * @param {string} name
 * @param {Parameter<unknown>} parameter
 * @param {string | null | undefined} text
 */
function parseValue(name, parameter, text) {
  if (!text) return parameter.defaultValue;
  let value;
  try {
    value = parameter.parse(text);
  } catch (error) {
    if (error instanceof LinkError) throw error;
  }
  if (value !== undefined) return value;
  const quoted = text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text;
  throw new LinkError(`The link's “${name}” is “${quoted}”, but it must be ${parameter.expected}.`);
}

/**
 * Returns one value of the current link, for a screen whose other parameters depend on it.
 * @template T
 * @param {string} name
 * @param {Parameter<T>} parameter
 */
export const readParameter = (name, parameter) =>
  /** @type {T} */ (parseValue(name, parameter, parseFragment().query.get(name)));

/**
 * The current screen's parameters. Only the latest instance follows the history.
 * @template {Schema} S
 */
export class ScreenState {
  #screen = getScreenName();
  #schema;
  #signal;
  /** @type {{names: string[], listener: (changedNames: string[]) => void}[]} */
  #subscriptions = [];

  /**
   * Throws a LinkError if a value in the link is invalid. The router shows its message.
   * @param {S} schema
   * @param {AbortSignal} signal Aborts when the screen is replaced. `update` then does nothing.
   */
  constructor(schema, signal) {
    signal.throwIfAborted();
    activeState = null; // if the link is invalid, the next navigation must render the screen again
    this.#schema = schema;
    this.#signal = signal;
    /** @type {Values<S>} */
    this.values = this.#readValues();
    activeState = this;
  }

  /**
   * Applies `change` in a new history entry, or in the current one with `replace`.
   * @param {Partial<Values<S>>} change
   * @param {{replace?: boolean}} [options]
   */
  update(change, { replace = false } = {}) {
    if (this.#signal.aborted) return;
    navigateTo(this.buildUrl(change), { replace, privateValues: this.#formatValues(change, true) });
  }

  /**
   * Returns the link to the current state with `change` applied.
   * @param {Partial<Values<S>>} change
   */
  buildUrl(change) {
    return buildScreenUrl(this.#screen, this.#formatValues(change, false));
  }

  /**
   * Calls `listener` when any of `names` changes through `update`, a link, Back or Forward. A change to a
   * parameter that has no listener renders the whole screen again.
   * @param {(keyof S & string)[]} names
   * @param {(changedNames: string[]) => void} listener
   */
  subscribe(names, listener) {
    this.#subscriptions.push({ names, listener });
  }

  /** Reads the current history entry and notifies the listeners. Returns false if they cannot apply it. */
  applyCurrentEntry() {
    if (this.#signal.aborted || getScreenName() !== this.#screen) return false;
    let values;
    try {
      values = this.#readValues();
    } catch (error) {
      if (error instanceof LinkError) return false;
      throw error;
    }
    const changedNames = Object.keys(values).filter(
      (name) => JSON.stringify(values[name]) !== JSON.stringify(this.values[name]),
    );
    const subscribedNames = this.#subscriptions.flatMap(({ names }) => names);
    if (!changedNames.every((name) => subscribedNames.includes(name))) return false;
    if (changedNames.length) this.values = values;
    for (const { names, listener } of this.#subscriptions) {
      if (names.some((name) => changedNames.includes(name))) listener(changedNames);
    }
    return true;
  }

  #readValues() {
    const { query } = parseFragment();
    const { privateValues } = getEntryState();
    const entries = Object.entries(this.#schema).map(([name, parameter]) => {
      const text = parameter.isPrivate ? privateValues?.[name] : query.get(name);
      return [name, parseValue(name, parameter, text)];
    });
    return /** @type {Values<S>} */ (Object.fromEntries(entries));
  }

  /**
   * Returns the text of each private, or each public, parameter whose value is not the default.
   * @param {Partial<Values<S>>} change
   * @param {boolean} isPrivate
   */
  #formatValues(change, isPrivate) {
    const values = { ...this.values, ...change };
    /** @type {Record<string, string>} */
    const texts = {};
    for (const [name, parameter] of Object.entries(this.#schema)) {
      const value = values[name];
      if (value == null || Boolean(parameter.isPrivate) !== isPrivate) continue;
      // A link always names its run, because the default run changes when another is trained.
      const isDefault = JSON.stringify(value) === JSON.stringify(parameter.defaultValue);
      if (!isDefault || name === "run") texts[name] = parameter.format(value);
    }
    return texts;
  }
}
