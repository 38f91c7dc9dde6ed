// The sign-in page asks for an admin token.

import { h } from "../dom.js";
import { apiText, code, notice } from "../parts/common.js";
import { field, input } from "../parts/fields.js";
import { brand } from "../shell.js";

/** @param {string | null} problem @param {(secret: string) => void} signIn */
export function signInPage(problem, signIn) {
  /** @param {Event & { target: HTMLFormElement }} event */
  function onsubmit(event) {
    event.preventDefault();
    signIn(String(new FormData(event.target).get("token")));
  }
  return h("main", { class: "centred" },
    h("form", { class: "card sign-in", onsubmit },
      brand(),
      h("header", {}, h("h1", {}, "Sign in"), h("p", { class: "muted" }, "See who is being refused, and why.")),
      field("Admin token", input("token", { type: "password", required: true, autocomplete: "current-password" }),
        ["Ask whoever runs Weir, or open the link that ", code("weir console"), " prints. This tab keeps it until you close it."]),
      problem && notice("bad", apiText(problem)),
      h("button", { class: "button primary" }, "Sign in")));
}
