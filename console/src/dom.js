// Builds elements, and updates a live tree to match a new one. Nothing here parses markup.

import { revealHidden } from "./format.js";

/**
 * @typedef {Node | string | false | null | undefined | Children} Child
 * @typedef {Iterable<Child>} Children
 * @typedef {Record<string, string | number | boolean | object | null | undefined>} Props
 *   Functions and objects become properties, and the rest attributes.
 */

/**
 * This remembers the properties that each element was given, so that `patch` can remove them.
 * @type {WeakMap<Element, Record<string, unknown>>}
 */
const propertiesOf = new WeakMap();

/** @param {Child} child @returns {Node[]} */
function toNodes(child) {
  if (!child) return [];
  if (typeof child === "string") return [new Text(revealHidden(child))];
  return child instanceof Node ? [child] : [...child].flatMap(toNodes);
}

/**
 * Gives a new element its attributes, properties and children.
 * @template {Element} E @param {E} element @param {Props} props @param {Child} children
 */
function fill(element, props, children) {
  /** @type {Record<string, unknown>} */
  const properties = {};
  for (const [name, value] of Object.entries(props)) {
    if (value === false || value === null || value === undefined) continue;
    if (value instanceof Object) properties[name] = value;
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  propertiesOf.set(element, properties);
  Object.assign(element, properties);
  element.append(...toNodes(children));
  return element;
}

/**
 * Builds an HTML element. A child that is a string becomes text, and one that is falsy is left out.
 * @template {string} Tag
 * @param {Tag} tag @param {Props} [props] @param {...Child} children
 * @returns {Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : HTMLElement}
 */
export function h(tag, props = {}, ...children) {
  return /** @type {never} */ (fill(document.createElement(tag), props, children));
}

/**
 * Builds an SVG element, as `h` does for HTML.
 * @param {string} tag @param {Props} [props] @param {...Child} children
 */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/**
 * Updates the children of `parent` to match `children`. Nodes that stay are reused, which keeps focus, selection,
 * scroll and what has been typed. An element with a `data-key` is reused only for the same key, and one with `data-
 * keep` keeps its children.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, toNodes(children));
  // Moving a node takes its focus away.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

export const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

/** Two nodes with the same identity can stand in for each other. @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/** @param {Element} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
  const spare = [...parent.childNodes];
  const nodes = wanted.map((fresh) => {
    const index = spare.findIndex((old) => identity(old) === identity(fresh));
    return index < 0 ? fresh : patchNode(spare.splice(index, 1)[0], fresh);
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** Makes `old` look like `fresh`, and returns it. @param {Node} old @param {Node} fresh */
function patchNode(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const properties = propertiesOf.get(fresh) ?? {};
  for (const name in propertiesOf.get(old)) if (!(name in properties)) Reflect.set(old, name, null);
  propertiesOf.set(old, properties);
  Object.assign(old, properties);

  // A custom element draws its own children.
  if (!customElements.get(old.localName) && !old.hasAttribute("data-keep")) patchChildren(old, [...fresh.childNodes]);
  return old;
}
