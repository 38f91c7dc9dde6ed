// The dialog through which every change goes.

/** @import { Child } from "./dom.js" */
/** @import { Change, Context } from "./types.js" */

import { Unauthorized, messageOf } from "./api.js";
import { focusPage, h, patch } from "./dom.js";
import { field, input } from "./fields.js";
import { apiText, button, notice } from "./parts.js";
import { toast } from "./toast.js";

/**
 * @typedef {object} Action
 * @property {string} title Also the label of the button that confirms it.
 * @property {Child} about
 * @property {Child} [fields]
 * @property {boolean} [isDestructive]
 * @property {(values: Record<string, string>) => Promise<Change[]>} send Is given the fields by name, with `reason`.
 * @property {string} done
 */

/**
 * A button that opens an action's dialog, or nothing for a read-only token.
 * @param {Context} context @param {Child} label @param {() => Action} describe
 * @param {{ look?: "primary" | "quiet" | "danger", spoken?: string }} [options] `spoken` tells like buttons apart.
 */
export function actionButton(context, label, describe, { look, spoken } = {}) {
  const props = { class: `button ${look ?? ""}`, "aria-label": spoken, "aria-haspopup": "dialog" };
  return context.status.can_change && button(label, () => openDialog(context, describe()), props);
}

export function closeDialog() {
  document.querySelector("dialog")?.close();
}

/** @param {Context} context @param {Action} action */
function openDialog(context, { title, about, fields, isDestructive, send, done }) {
  const problem = h("div", { class: "problem" });
  const confirm = h("button", { class: `button ${isDestructive ? "destructive" : "primary"}` }, title);
  const reason = input("reason", { required: true, pattern: ".*\\S.*", spellcheck: "true", placeholder: "Why, and who approved it" });
  const form = h("form", { onsubmit: submit },
    h("header", {}, h("h2", { id: "dialog-title" }, title), h("p", { class: "muted", id: "dialog-about" }, about)),
    fields,
    field("Reason", reason, `Goes into the audit log, under the name ${context.status.who}.`),
    problem,
    h("footer", {}, button("Cancel", closeDialog), confirm));
  const dialog = h("dialog", {
    "aria-labelledby": "dialog-title",
    "aria-describedby": "dialog-about",
    onclose: () => dialog.remove(),
  }, form);
  document.body.append(dialog);
  dialog.showModal();

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    patch(problem, null);
    try {
      const changes = await send(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
      await context.refresh();
      dialog.close();
      toast(changes.length ? done : "Nothing changed: it was already so");
      // The button that opened the dialog may have gone with its row.
      if (!document.activeElement?.closest("main")) focusPage();
    } catch (error) {
      if (error instanceof Unauthorized) await context.refresh();
      patch(problem, notice("bad", apiText(messageOf(error))));
      confirm.ariaDisabled = null;
    }
  }
}
