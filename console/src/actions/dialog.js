// Shows the dialog through which every change goes. It asks for a reason, sends the change, and shows the result.

/** @import { Child } from "../dom.js" */
/** @import { ChangeResult, Context } from "../../types.js" */

import { Unauthorized, messageOf } from "../api.js";
import { focusPage, h, patch } from "../dom.js";
import { apiText, button, notice } from "../parts/common.js";
import { field, input } from "../parts/fields.js";
import { toast } from "../parts/toast.js";

/**
 * @typedef {object} Action
 * @property {string} title The title is also the label of the button that confirms the action.
 * @property {Child} about
 * @property {Child} [fields]
 * @property {boolean} [isDestructive]
 * @property {(values: Record<string, string>) => Promise<ChangeResult[]>} send It is given the fields by name, with `reason`.
 * @property {string} [done] This is said on success, if the service has nothing to add.
 */

/**
 * Returns a button that opens an action's dialog, or nothing if the token may only read.
 * @param {Context} context @param {Child} label @param {() => Action} describe
 * @param {{ variant?: "primary" | "quiet" | "danger", ariaLabel?: string }} [options] `ariaLabel` tells apart buttons that have the same label.
 */
export function actionButton(context, label, describe, { variant, ariaLabel } = {}) {
  const props = { class: `button ${variant ?? ""}`, "aria-label": ariaLabel, "aria-haspopup": "dialog" };
  return context.status.can_change && button(label, () => openDialog(context, describe()), props);
}

/** Closes the open dialog, unless its change is on its way and the answer has yet to be shown. */
export function closeDialog() {
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog:not([closedby=none])"))?.close();
}

/** @param {Context} context @param {Action} action */
function openDialog(context, { title, about, fields, isDestructive, send, done }) {
  const problem = h("div", { class: "problem" });
  const confirm = h("button", { class: `button ${isDestructive ? "destructive" : "primary"}` }, title);
  const reason = input("reason", { required: true, pattern: ".*\\S.*", spellcheck: "true", placeholder: "Why, and who approved it" });
  const cancel = button("Cancel", closeDialog);
  const form = h("form", { onsubmit: submit },
    h("header", {}, h("h2", { id: "dialog-title" }, title), h("p", { class: "muted", id: "dialog-about" }, about)),
    fields,
    field("Reason", reason, `Goes into the audit log, under the name ${context.status.who}.`),
    problem,
    h("footer", {}, cancel, confirm));
  const dialog = h("dialog", {
    "aria-labelledby": "dialog-title",
    "aria-describedby": "dialog-about",
    oncancel: (/** @type {Event} */ event) => confirm.ariaDisabled && event.preventDefault(),
    onclose() {
      dialog.remove();
      // The button that opened the dialog may have gone with its row.
      if (!document.activeElement?.closest("main")) focusPage();
    },
  }, form);
  document.body.append(dialog);
  dialog.showModal();

  /** A change that has been sent cannot be called back, so nothing may look as if it could. @param {boolean} isSaving */
  function setSaving(isSaving) {
    confirm.ariaDisabled = isSaving ? "true" : null;
    confirm.textContent = isSaving ? "Saving…" : title;
    if (isSaving) confirm.focus();
    cancel.hidden = isSaving;
    dialog.setAttribute("closedby", isSaving ? "none" : "closerequest");
  }

  /** Closes the dialog with a toast, or keeps it open to show warnings. @param {ChangeResult[]} answers */
  function showOutcome(answers) {
    const holds = answers.flatMap((answer) => answer.holds).join(" ");
    const warnings = answers.flatMap((answer) => answer.warnings);
    if (!warnings.length) {
      dialog.close();
      return toast(apiText(holds || (answers.length ? (done ?? "Done") : "Nothing changed: it was already so")));
    }
    const close = button("Close", closeDialog, { class: "button primary" });
    form.replaceChildren(
      h("header", {}, h("h2", { id: "dialog-title" }, title), h("p", { id: "dialog-about" }, apiText(holds || (done ?? "")))),
      h("div", { class: "stack", role: "alert" }, warnings.map((warning) => notice("warning", apiText(warning)))),
      h("footer", {}, close));
    close.focus();
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    setSaving(true);
    patch(problem, null);
    try {
      const answers = await send(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
      await context.refresh();
      setSaving(false);
      showOutcome(answers);
    } catch (error) {
      setSaving(false);
      if (error instanceof Unauthorized) await context.refresh();
      patch(problem, notice("bad", apiText(messageOf(error))));
    }
  }
}
