// Draws the box that finds a client by its name or its API key, and suggests the tenants that match.

/** @import { Child } from "../dom.js" */
/** @import { Context, Found } from "../../types.js" */
/** @typedef {{ name: string, detail: Child, isGuess?: boolean, revoked?: string }} Choice */

import { messageOf } from "../api.js";
import { h, patch } from "../dom.js";
import { apiText, muted } from "./common.js";
import { debounced, input } from "./fields.js";
import { icon } from "./icons.js";
import { nameText, tierBadge } from "./names.js";

/** The client that is meant comes first, and a name that Weir does not know comes last. @param {string} typed @param {Found} found */
function choicesOf(typed, { client, is_key: isKey, revoked_key: revoked, similar }) {
  /** @type {Choice[]} */
  const tenants = similar.map(({ tenant, tier }) => ({ name: tenant, detail: tierBadge(tier) }));
  if (!client) return [...tenants, { name: typed, detail: muted("Open as an unlisted tenant"), isGuess: true }];
  if (revoked) return [{ name: client, detail: muted("Has revoked this key"), revoked }];
  const meant = tenants.find(({ name }) => name === client) ?? { name: client, detail: isKey && muted("Has this key") };
  return [meant, ...tenants.filter((other) => other !== meant)];
}

class ClientSearch extends HTMLElement {
  /** @type {Context | undefined} */
  context;
  /** The choices are for this text. */
  #typed = "";
  /** @type {Choice[]} */
  #choices = [];
  /** This says why there is no exact match. @type {Child} */
  #remark;
  #chosen = -1;
  #list = h("ul", { id: "suggestions", role: "listbox", "aria-label": "Clients", hidden: true });
  #box = input("client", {
    role: "combobox",
    placeholder: "Find a tenant, an API key or an IP address",
    "aria-label": "Find a client",
    "aria-autocomplete": "list",
    "aria-controls": "suggestions",
    "aria-expanded": "false",
    "aria-keyshortcuts": "/",
    oninput: debounced((typed) => this.#suggest(typed)),
  });

  connectedCallback() {
    if (this.hasChildNodes()) return;
    this.append(icon("search"), this.#box, h("kbd", { "aria-hidden": "true" }, "/"), this.#list);
    this.oninput = this.#box.onfocus = this.#box.onblur = () => this.#show(this.#chosen);
    this.#box.onkeydown = (event) => this.#onKeyDown(event);
    // This keeps the focus in the box, so that the list is still there for the click.
    this.#list.onmousedown = (event) => event.preventDefault();
  }

  /** Searches for the text, and shows the choices. @param {string} typed */
  async #suggest(typed) {
    if (!typed || typed === this.#typed || !this.context) return;
    const found = await this.context.api.search(typed).catch((error) => messageOf(error));
    if (typed !== this.#box.value.trim()) return;
    if (typeof found === "string") {
      this.#choices = [];
      this.#remark = apiText(found);
    } else {
      this.#choices = choicesOf(typed, found);
      this.#remark = !found.client && (found.similar.length ? "Did you mean one of these?" : "No client has this name or key.");
    }
    this.#typed = typed;
    // What Weir does not know may be a key, so it goes into the URL only by choice.
    this.#show(this.#choices[0]?.isGuess ? -1 : 0);
  }

  /** @param {KeyboardEvent} event */
  async #onKeyDown(event) {
    const typed = this.#box.value.trim();
    const count = this.#choices.length;
    if (!typed || event.isComposing || !["Enter", "Escape", "ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") return this.#clear();
    if (event.key === "ArrowDown") return count && this.#show((this.#chosen + 1) % count);
    if (event.key === "ArrowUp") return count && this.#show((Math.max(0, this.#chosen) + count - 1) % count);

    const wasShown = typed === this.#typed;
    await this.#suggest(typed);
    const choice = typed === this.#typed && this.#choices[this.#chosen];
    // A tenant that is merely similar is opened only once it has been offered.
    if (choice && (wasShown || !this.#remark || choice.name.toLowerCase() === typed.toLowerCase())) this.#open(choice);
  }

  #clear() {
    this.#box.value = this.#typed = "";
    this.#show(-1);
  }

  /** @param {Choice} choice */
  #open({ name, revoked }) {
    this.#clear();
    if (this.context) location.hash = this.context.link("client", { name, revoked });
  }

  /** Draws the list of choices, with one of them highlighted. @param {number} chosen */
  #show(chosen) {
    const isOpen = document.activeElement === this.#box && this.#typed !== "" && this.#typed === this.#box.value.trim();
    this.#chosen = chosen;
    this.#list.hidden = !isOpen;
    this.#box.ariaExpanded = String(isOpen);
    this.#box.setAttribute("aria-activedescendant", isOpen && chosen >= 0 ? `suggestion-${chosen}` : "");
    patch(this.#list, isOpen && [
      this.#remark && h("li", { role: "presentation", class: "remark", "data-key": "remark" }, h("span", { role: "status" }, this.#remark)),
      this.#choices.map((choice, index) => {
        const props = { id: `suggestion-${index}`, role: "option", "aria-selected": String(index === chosen), onclick: () => this.#open(choice) };
        return h("li", props, nameText(choice.name), choice.detail);
      }),
    ]);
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
