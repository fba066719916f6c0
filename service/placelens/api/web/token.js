// Stores the service's token in the browser.

import { popQueryParameter } from "./state.js";

/** The characters that the service accepts in a token. Others are invalid in a header. */
export const TOKEN_PATTERN = /^[!-~]+$/;

/**
 * Removes the token from the address that `serve` printed, so that a copied link does not contain it.
 * That token expires with its server, so it is stored for the other tabs too.
 */
export function storeTokenFromUrl() {
  const token = popQueryParameter("token");
  if (!token) return;
  sessionStorage.removeItem("token");
  localStorage.setItem("token", token);
}

/**
 * Stores a token until this tab closes.
 * @param {string} token
 */
export function storeEnteredToken(token) {
  sessionStorage.setItem("token", token);
}

export const getToken = () => sessionStorage.getItem("token") ?? localStorage.getItem("token");
