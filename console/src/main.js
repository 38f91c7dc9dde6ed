// Decides what is on the screen, and keeps it fresh.

/** @import { Child } from "./dom.js" */
/** @import { Context, Page, Status } from "../types.js" */

import { Unauthorized, domainApi, fetchStatus, messageOf } from "./api.js";
import { closeDialog } from "./actions/dialog.js";
import { focusPage, h, patch } from "./dom.js";
import { revealHidden, setServiceTime } from "./format.js";
import { pagesOf } from "./pages/index.js";
import { apiText, button, code, emptyState, skeleton } from "./parts/common.js";
import { address, amendRoute, currentRoute } from "./route.js";
import { policyNotice, shell } from "./shell.js";
import { signInPage } from "./pages/sign-in.js";
import { takeTokenFromLink, token } from "./token.js";

const REFRESH_MS = 3_000;

const root = h("div");
document.body.prepend(root);

/** @type {Status | null} */
let status = null;
/** Counts the pages opened. */
let visit = 0;
/** Whether this visit has shown its page, which a failed refresh then leaves in place. */
let hasContent = false;
/** The status under which the page was last drawn, or nothing if that failed. */
let drawnUnder = "";
/** Counts the refreshes, so that a slow answer never replaces a newer one. */
let latestRefresh = 0;
/** @type {number | undefined} */
let timer;

/** The page and domain in the address. With no domain there, the one that the API would choose. @param {Status} known */
function locate(known) {
  const route = currentRoute();
  const named = (/** @type {string | null} */ wanted) =>
    known.domains.find(({ name }) => name === wanted) ??
    known.domains.find(({ name, has_descriptors: isExact }) => !isExact && name.toLowerCase() === wanted?.toLowerCase());
  const asked = route.query.get("domain");
  const domain = named(asked) ?? named("api") ?? known.domains[0];
  if (!domain) throw new Error("Weir has no policy yet.");
  const pages = pagesOf(domain);
  const pageName = pages.has(route.page) ? route.page : "overview";
  // Another domain's page must not be shown in place of the one asked for.
  const page = asked && !named(asked) ? missingDomainPage(asked) : /** @type {Page} */ (pages.get(pageName));
  /** @type {Context} */
  const context = {
    status: known,
    domain,
    query: route.query,
    api: domainApi(domain.name),
    link: (target, query) => address(target, { ...query, domain: known.domains.length > 1 ? domain.name : null }),
    amend(changes) {
      amendRoute(changes);
      refresh();
    },
    refresh,
  };
  return { context, pageName, page };
}

/** @param {string} name @returns {Page} */
const missingDomainPage = (name) => ({
  title: "No such domain",
  render: async ({ domain }) => h("div", { class: "card", role: "alert" },
    emptyState("warning", "No such domain", ["This link names the domain ", code(name), ", which the policy does not have."],
      h("a", { class: "button", href: address("overview", { domain: domain.name }) }, `Open ${domain.name}`))),
});

/** @param {Child} content Null leaves the page as it is. @param {Child} [problem] */
function show(content, problem) {
  if (!status?.domains.length) return patch(root, h("main", { class: "centred", "data-key": "bare" }, (status && policyNotice(status)) || (content ?? problem)));
  const { context, pageName, page } = locate(status);
  // Until the page has come, the name in the address may be an API key.
  const subject = pageName === "client" && hasContent && context.query.get("name");
  document.title = revealHidden(`${subject || page.title} · Weir`);
  patch(root, shell(context, { pageName, visit, problem, signOut: () => signOut(null) }, content));
}

/** @param {unknown} error */
function showFailure(error) {
  const message = apiText(messageOf(error));
  if (hasContent) return show(null, message);
  show(h("div", { class: "card", role: "alert" }, emptyState("warning", "This page could not be loaded", message, button("Try again", () => refresh()))));
}

/** @param {{ isRoutine?: boolean }} [options] A routine one leaves a page that is not live alone, unless the status has changed. */
async function refresh({ isRoutine } = {}) {
  const mine = ++latestRefresh;
  clearTimeout(timer);
  try {
    const fresh = await fetchStatus();
    if (mine !== latestRefresh) return;
    status = fresh;
    setServiceTime(status.now);
    const [{ context, page }, under] = [locate(status), JSON.stringify({ ...status, now: null })];
    if (!isRoutine || page.isLive || under !== drawnUnder) {
      const content = await page.render(context);
      if (mine !== latestRefresh) return;
      [hasContent, drawnUnder] = [true, under];
      show(content);
    }
  } catch (error) {
    if (mine !== latestRefresh) return;
    if (error instanceof Unauthorized) return signOut(error.message);
    drawnUnder = "";
    showFailure(error);
  }
  timer = setTimeout(() => document.hidden || refresh({ isRoutine: true }), REFRESH_MS);
}

/** @param {string | null} problem */
function signOut(problem) {
  token.forget();
  closeDialog();
  clearTimeout(timer);
  latestRefresh++;
  status = null;
  hasContent = false;
  document.title = "Sign in · Weir";
  patch(root, signInPage(problem, (secret) => {
    token.set(secret);
    refresh();
  }));
  root.querySelector("input")?.focus();
}

function openPage() {
  takeTokenFromLink();
  if (!token.get()) return signOut(null);
  closeDialog();
  visit++;
  hasContent = false;
  show(skeleton());
  scrollTo(0, 0);
  focusPage();
  refresh();
}

addEventListener("hashchange", openPage);
document.addEventListener("visibilitychange", () => !document.hidden && token.get() && refresh());
openPage();
