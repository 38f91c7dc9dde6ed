// Shows a short message that confirms a change, and then removes it.

/** @import { Child } from "../dom.js" */

import { h } from "../dom.js";
import { icon } from "./icons.js";

const SHOWN_MS = 8_000;

// Screen readers announce only what is added to a region that is already there.
const region = h("div", { class: "toasts", role: "status" });
document.body.append(region);

/** @param {Child} text */
export function toast(text) {
  const message = h("div", { class: "toast" }, icon("check"), h("p", {}, text));
  region.replaceChildren(message);
  setTimeout(() => message.remove(), SHOWN_MS);
}
