// Loads a view's data. Only one request is in flight, so that fast input cannot queue work on the service.

import { postJson } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { createErrorMessage } from "../ui.js";

/**
 * @template Request, Response
 */
export class ViewLoader {
  #options;
  #errorOverlay = createElement(".view-error");
  /** @type {Request | null} */
  #latestRequest = null;
  #isLoading = false;

  /**
   * @param {object} options
   * @param {HTMLElement} options.element Is marked as busy, and shows errors.
   * @param {string} options.route
   * @param {AbortSignal} options.signal
   * @param {(response: Response, request: Request) => void} options.render
   * @param {() => object} [options.getCacheFields] Fields that do not change what the view shows.
   */
  constructor(options) {
    this.#options = options;
    options.element.ariaBusy = "true";
    options.element.append(this.#errorOverlay);
  }

  /** @param {Request} request Is ignored if it equals the previous one. */
  loadData(request) {
    if (JSON.stringify(request) === JSON.stringify(this.#latestRequest)) return;
    this.#latestRequest = request;
    this.#sendLatestRequest();
  }

  /** Discards the response that is awaited, if any. */
  cancelRequest() {
    this.#latestRequest = null;
    setChildren(this.#errorOverlay);
    this.#options.element.ariaBusy = "false";
  }

  async #sendLatestRequest() {
    const { element, route, signal, render, getCacheFields } = this.#options;
    const request = this.#latestRequest;
    if (!request || signal.aborted) return;
    element.ariaBusy = "true";
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      const response = await postJson(`explore/${route}`, { ...request, ...getCacheFields?.() }, signal);
      if (request === this.#latestRequest) render(response, request);
      setChildren(this.#errorOverlay);
    } catch (error) {
      const retry = () => this.#sendLatestRequest();
      setChildren(this.#errorOverlay, request === this.#latestRequest && createErrorMessage(error, retry));
    }
    this.#isLoading = false;
    if (request === this.#latestRequest) element.ariaBusy = "false";
    else this.#sendLatestRequest();
  }
}
