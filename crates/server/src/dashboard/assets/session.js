// Who is signed in, and what their token allows.

import { byId, fill } from "./dom.js";

/** @import { Caller, Role } from "./types" */

const [dialog, field] = [byId("token-dialog", HTMLDialogElement), byId("token", HTMLInputElement)];

/** @type {Caller} */
let caller = { name: null, roles: [], sets: null };

export const token = () => sessionStorage.getItem("token");

/**
 * Whether the token has a role, and is for this rule set.
 * @param {Role} role
 * @param {string} [set]
 */
export function may(role, set) {
  const hasRole = caller.roles.includes(role) || caller.roles.includes("admin");
  return hasRole && (set === undefined || (caller.sets?.includes(set) ?? true));
}

/** @param {Caller} known */
export function setCaller(known) {
  caller = known;
  fill(byId("caller"), caller.name);
  byId("sign-out").hidden = !token();
}

/**
 * Asks for the token, and settles when the dialog closes.
 * @param {string | null} cause why the last one did not do
 */
export function askForToken(cause) {
  if (!dialog.open) {
    sessionStorage.removeItem("token");
    fill(byId("token-error"), cause);
    dialog.showModal();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

byId("token-form").addEventListener("submit", () => {
  sessionStorage.setItem("token", field.value.trim());
  field.value = "";
});

byId("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  // Loading the page again drops all that it has been shown.
  location.reload();
});
