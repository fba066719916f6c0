// The dialog that asks for the token. It opens over the current screen, so unsaved input is not lost.

import { createElement, setChildren } from "./dom.js";
import { getToken, storeEnteredToken } from "./token.js";
import { createMessage } from "./ui.js";

/** @type {Promise<void> | null} */
let pendingSignIn = null;

/**
 * Resolves once the user has entered a token. Concurrent callers share one dialog.
 * @param {boolean} isRetry Whether the service rejected a token that the user has just entered.
 */
export function requestToken(isRetry) {
  pendingSignIn ??= new Promise((resolve) => {
    openDialog(isRetry, () => {
      pendingSignIn = null;
      resolve();
    });
  });
  return pendingSignIn;
}

/**
 * @param {boolean} isRetry
 * @param {() => void} onsubmitted
 */
function openDialog(isRetry, onsubmitted) {
  const tokenInput = createElement("input", { type: "password", required: true, "aria-label": "Token" });
  const dialog = createElement("dialog.sign-in", { onclose: () => dialog.isConnected && dialog.showModal() });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    storeEnteredToken(tokenInput.value.trim());
    dialog.remove();
    onsubmitted();
  };
  dialog.onkeydown = (event) => event.stopPropagation(); // a screen's shortcuts must not apply
  const reason = isRetry
    ? "That token was not accepted."
    : "The saved token was not accepted. It may have changed when the service restarted.";
  setChildren(
    dialog,
    createMessage(
      "lock",
      "This service needs its token",
      createElement(
        "p",
        "Open the address that the service printed, or enter the value of ",
        createElement("code", "PLACELENS_TOKEN"),
        " where the service runs. This tab keeps it until it closes.",
      ),
      createElement("form.row", { onsubmit }, tokenInput, createElement("button.primary", "Sign in")),
      getToken() !== null && createElement("p.error-text", { role: "alert" }, reason),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
