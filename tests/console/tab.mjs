// A browser tab, with the steps that a person takes in it.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

/** Long enough that only a fault, and no busy machine, outlasts it. */
const PATIENCE_MS = 30_000;

/** Repeats `check` until it stops throwing, since pages fill and refresh by themselves. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

const oneLine = (text) => text.replace(/\s+/g, " ").trim();

/** Waits until the matches have these texts, each a string or a pattern. */
export const shows = (locator, ...expected) =>
  eventually(async () => {
    const texts = (await locator.allInnerTexts()).map(oneLine);
    assert.deepEqual(texts, expected.map((one, place) => (one.test?.(texts[place]) ? texts[place] : one)));
  });

/** `problems` collects what the browser reports as an error, and every request to another origin. */
export async function openTab(browser, address, options) {
  const { origin } = new URL(address);
  const context = await browser.newContext({ timezoneId: "UTC", reducedMotion: "reduce", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const problems = [];
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(String(error)));
  page.on("request", (request) => new URL(request.url()).origin === origin || problems.push(`requested ${request.url()}`));

  const dialog = page.getByRole("dialog");
  const button = (name) => page.getByRole("button", { name, exact: true });
  const card = (name) => page.getByRole("region", { name, exact: true });

  /** Fills an action's dialog by its labels, and confirms it. */
  async function submit(fields) {
    for (const [label, value] of Object.entries(fields)) {
      const control = dialog.getByLabel(label, { exact: true });
      if (await control.evaluate((it) => it.localName === "select")) await control.selectOption({ label: value });
      else await control.fill(value);
    }
    await dialog.getByRole("button").last().click();
  }

  return {
    page,
    problems,
    dialog,
    button,
    card,
    submit,
    rows: (name) => card(name).locator("tbody tr"),
    verdict: card("Verdict").getByRole("heading"),
    toast: page.locator(".toast"),
    search: page.getByRole("combobox", { name: "Find a client" }),
    /** Has the page refresh at once, as it does when its tab comes to the front. */
    refresh: () => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange"))),
    visit: (route) => page.goto(`${address}/#/${route}`),
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    async act(name, fields) {
      await button(name).first().click();
      await submit({ Reason: "ticket 7", ...fields });
      await dialog.waitFor({ state: "detached" });
    },
  };
}
