// Builds form controls.

/** @import { Child, Props } from "../dom.js" */
/** @typedef {string | [value: string, label: string]} SelectOption */

import { h } from "../dom.js";

const TYPING_PAUSE_MS = 200;

/** Returns an ID that is unique within a form, since the control's name is. @param {Element} control */
const idOf = (control) => `field-${control.getAttribute("name")}`;

/**
 * Puts a control under its label, with an optional hint.
 * @param {string} label @param {HTMLElement} control @param {Child} [hint]
 */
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

/** @param {string} name @param {SelectOption[]} choices @param {string | null} [chosen] @param {Props} [props] */
export function select(name, choices, chosen, props = {}) {
  const options = choices.map((choice) => {
    const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { value, selected: value === chosen, "data-key": value }, label);
  });
  return h("select", { name, ...props }, options);
}

/** Returns an event handler that passes the control's value to `use`. @param {(value: string) => void} use */
export const withValue = (use) => (/** @type {{ target: HTMLInputElement }} */ event) => use(event.target.value.trim());

/**
 * Returns an input handler that calls `use` once the typing pauses.
 * @param {(value: string, box: HTMLInputElement) => void} use
 */
export function debounced(use) {
  let timer = 0;
  return (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && use(target.value.trim(), target), TYPING_PAUSE_MS);
  };
}
