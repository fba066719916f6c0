// Requests to the service. URLs are relative, so the page also works under a path prefix.

import { parseJson, stringifyJson } from "./json.js";
import { requestToken } from "./sign-in.js";
import { getToken, TOKEN_PATTERN } from "./token.js";

/** @typedef {Record<string, string | number | bigint | boolean> | string[][] | null} Query */

const MAX_CACHED_THUMBNAILS = 1200;
const MAX_ATTEMPTS = 4;
/** @type {Map<string, Promise<string>>} Object URLs, in insertion order. */
const thumbnailCache = new Map();

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if there was no response.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Sends a request with the token. After a 401, asks the user for the token and sends it again.
 * @param {string} url
 * @param {string | undefined} body
 * @param {AbortSignal | undefined} signal
 */
async function fetchAuthorized(url, body, signal) {
  for (let attempt = 1; ; attempt++) {
    const token = getToken();
    const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
    if (token && TOKEN_PATTERN.test(token)) headers.set("Authorization", `Bearer ${token}`);
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal }).catch(
      (error) => {
        throw signal?.aborted
          ? error
          : new RequestError("The service cannot be reached. Is it still running?", 0);
      },
    );
    if (response.status !== 401) return response;
    if (token === getToken()) await requestToken(attempt > 1);
  }
}

/**
 * Sends GET, or POST if there is a `body`. Retries after a 429, with linear backoff.
 * @param {string} path
 * @param {{query?: Query, body?: object, signal?: AbortSignal}} options
 */
async function sendRequest(path, { query, body, signal }) {
  const entries = Array.isArray(query) ? query : Object.entries(query ?? {});
  const queryString = new URLSearchParams(entries.map(([name, value]) => [name, String(value)]));
  const url = queryString.size ? `v1/${path}?${queryString}` : `v1/${path}`;
  for (let attempt = 1; ; attempt++) {
    const response = await fetchAuthorized(url, body && stringifyJson(body), signal);
    if (response.ok) return response;
    if (response.status !== 429 || attempt === MAX_ATTEMPTS) {
      const payload = await response.json().catch(() => null);
      const message = payload?.error?.message ?? `The service returned status ${response.status}.`;
      throw new RequestError(message, response.status);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000 * attempt));
  }
}

/**
 * @param {string} path Relative to /v1/.
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function getJson(path, query, signal) {
  const response = await sendRequest(path, { query, signal });
  return parseJson(await response.text());
}

/**
 * @param {string} path Relative to /v1/.
 * @param {object} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function postJson(path, body, signal) {
  const response = await sendRequest(path, { body, signal });
  return parseJson(await response.text());
}

/** @param {string} run */
export const buildRunPath = (run, suffix = "") => `runs/${encodeURIComponent(run)}${suffix}`;

/**
 * Returns a photo as an object URL, because an <img> cannot send the token.
 * @param {string} table
 * @param {string} id
 * @param {number} side The maximum width and height in pixels.
 */
export function fetchThumbnailUrl(table, id, side) {
  const key = JSON.stringify([table, id, side]);
  const cached = thumbnailCache.get(key);
  if (cached) return cached;
  const urlPromise = sendRequest("thumbnail", { query: { table, id, side } }).then(async (response) =>
    URL.createObjectURL(await response.blob()),
  );
  urlPromise.catch(() => thumbnailCache.delete(key));
  thumbnailCache.set(key, urlPromise);
  if (thumbnailCache.size > MAX_CACHED_THUMBNAILS) {
    const [[oldestKey, oldestUrl]] = thumbnailCache;
    thumbnailCache.delete(oldestKey);
    oldestUrl.then(URL.revokeObjectURL, () => {});
  }
  return urlPromise;
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
export function readAsDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
