// Form controls.

/** @import { Child, Props } from "../dom.js" */
/** @typedef {string | [value: string, label: string]} Choice */

import { h } from "../dom.js";

const TYPING_PAUSE_MS = 200;

/** Unique within a form, since a control's name is. @param {Element} control */
const idOf = (control) => `field-${control.getAttribute("name")}`;

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.id = idOf(control);
  const hintId = `${control.id}-hint`;
  if (hint) control.setAttribute("aria-describedby", hintId);
  return h("div", { class: "field" },
    h("label", { for: control.id }, label), control, hint && h("p", { class: "detail", id: hintId }, hint));
}

/** @param {string} name @param {Props} [props] */
export const input = (name, props = {}) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

/** @param {string} name @param {Choice[]} choices @param {string | null} [chosen] @param {Props} [props] */
export function select(name, choices, chosen, props = {}) {
  const options = choices.map((choice) => {
    const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { value, selected: value === chosen, "data-key": value }, label);
  });
  return h("select", { name, ...props }, options);
}

/** An event handler that is given the control's value. @param {(value: string) => void} use */
export const withValue = (use) => (/** @type {{ target: HTMLInputElement }} */ event) => use(event.target.value.trim());

/** Waits for a pause in the typing. @param {(value: string, box: HTMLInputElement) => void} use */
export function whenTyped(use) {
  let timer = 0;
  return (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && use(target.value.trim(), target), TYPING_PAUSE_MS);
  };
}
