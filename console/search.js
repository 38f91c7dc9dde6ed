// The box that opens any client by name, and suggests the tenants that match.

/** @import { Context, Tenant } from "./types.js" */

import { h, patch } from "./dom.js";
import { input, whenTyped } from "./fields.js";
import { icon } from "./icons.js";
import { nameText, tierBadge } from "./names.js";
import { muted } from "./parts.js";

const SUGGESTIONS = 6;

class ClientSearch extends HTMLElement {
  /** @type {Context | undefined} */
  context;
  /** @type {Tenant[]} */
  #matches = [];
  #chosen = 0;
  #list = h("ul", { id: "suggestions", role: "listbox", "aria-label": "Clients", hidden: true });
  #box = input("client", {
    role: "combobox",
    placeholder: "Find a tenant or an IP address",
    "aria-label": "Find a client",
    "aria-autocomplete": "list",
    "aria-controls": "suggestions",
    "aria-expanded": "false",
    "aria-keyshortcuts": "/",
    oninput: whenTyped((typed) => this.#suggest(typed)),
  });

  connectedCallback() {
    if (this.hasChildNodes()) return;
    this.append(icon("search"), this.#box, h("kbd", { "aria-hidden": "true" }, "/"), this.#list);
    this.oninput = () => this.#show(0);
    this.#box.onfocus = this.#box.onblur = () => this.#show(0);
    this.#box.onkeydown = (event) => this.#press(event);
    // Keeps the focus in the box, so that the list is still there for the click.
    this.#list.onmousedown = (event) => event.preventDefault();
  }

  /** What was typed comes first, since most clients are in no list. */
  get #names() {
    const typed = this.#box.value.trim();
    const matches = this.#matches.map(({ tenant }) => tenant).filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
    return typed ? [...new Set([typed, ...matches])] : [];
  }

  /** @param {string} search */
  async #suggest(search) {
    // Without suggestions the box still works, so a failure is not worth a message.
    const found = search ? await this.context?.api.tenants({ search, count: SUGGESTIONS }).catch(() => null) : null;
    if (search !== this.#box.value.trim()) return;
    this.#matches = found?.tenants ?? [];
    this.#show(0);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const names = this.#names;
    if (!names.length || event.isComposing) return;
    if (event.key === "Enter") this.#open(names[this.#chosen]);
    else if (event.key === "Escape") this.#clear();
    else if (event.key === "ArrowDown") this.#show((this.#chosen + 1) % names.length);
    else if (event.key === "ArrowUp") this.#show((this.#chosen + names.length - 1) % names.length);
    else return;
    event.preventDefault();
  }

  #clear() {
    this.#box.value = "";
    this.#matches = [];
    this.#show(0);
  }

  /** @param {string} name */
  #open(name) {
    this.#clear();
    if (this.context) location.hash = this.context.link("client", { name });
  }

  /** @param {number} chosen */
  #show(chosen) {
    const names = document.activeElement === this.#box ? this.#names : [];
    this.#chosen = chosen;
    this.#list.hidden = !names.length;
    this.#box.ariaExpanded = String(names.length > 0);
    this.#box.setAttribute("aria-activedescendant", names.length ? `suggestion-${chosen}` : "");
    patch(this.#list, names.map((name, place) => {
      const listed = this.#matches.find(({ tenant }) => tenant === name);
      const props = { id: `suggestion-${place}`, role: "option", "aria-selected": String(place === chosen), onclick: () => this.#open(name) };
      return h("li", props, nameText(name), listed ? tierBadge(listed.tier) : muted("Open this name"));
    }));
  }
}

customElements.define("client-search", ClientSearch);

document.addEventListener("keydown", (event) => {
  const isBusy = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isBusy) return;
  event.preventDefault();
  /** @type {HTMLElement | null} */ (document.querySelector("client-search input"))?.focus();
});

/** @param {Context} context */
export const searchBox = (context) => h("client-search", { role: "search", context });
