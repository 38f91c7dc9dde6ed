// The console's entry point. It draws the page that the route names, and keeps it fresh.
//
// Data comes in from the admin API through api.js. A file in pages/ turns it into elements, with the help of parts/,
// and dom.js puts those on the screen. Changes go out through the dialogs in actions/.

/** @import { Child } from "./dom.js" */
/** @import { Context, Page, Status } from "../types.js" */

import { closeDialog } from "./actions/dialog.js";
import { Unauthorized, domainApi, fetchStatus, messageOf } from "./api.js";
import { focusPage, h, patch } from "./dom.js";
import { revealHidden, setServiceTime } from "./format.js";
import { pagesOf } from "./pages/index.js";
import { signInPage } from "./pages/sign-in.js";
import { apiText, button, code, emptyState, skeleton } from "./parts/common.js";
import { currentRoute, routeUrl, updateRouteQuery } from "./route.js";
import { policyNotice, shell } from "./shell.js";
import { takeTokenFromLink, token } from "./token.js";

const REFRESH_MS = 3_000;

const root = h("div");
document.body.prepend(root);

/** @type {Status | null} */
let status = null;
/** This counts the pages that have been opened. */
let visit = 0;
/** This is true once the visit has shown its page, which a failed refresh then leaves in place. */
let hasContent = false;
/** This is the service's status, as JSON, when the page was last drawn. It is empty if that failed. */
let drawnStatus = "";
/** This counts the refreshes, so that a slow answer never replaces a newer one. */
let latestRefresh = 0;
/** @type {number | undefined} */
let timer;

/**
 * Finds the page and the domain that the route names. If it names no domain, this picks the one that the API would.
 * @param {Status} known
 */
function resolveRoute(known) {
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
    link: (target, query) => routeUrl(target, { ...query, domain: known.domains.length > 1 ? domain.name : null }),
    updateQuery(changes) {
      updateRouteQuery(changes);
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
      h("a", { class: "button", href: routeUrl("overview", { domain: domain.name }) }, `Open ${domain.name}`))),
});

/**
 * Draws the shell around a page.
 * @param {Child} content If it is null, the page stays as it is.
 * @param {Child} [problem]
 */
function show(content, problem) {
  if (!status?.domains.length) return patch(root, h("main", { class: "centred", "data-key": "bare" }, (status && policyNotice(status)) || (content ?? problem)));
  const { context, pageName, page } = resolveRoute(status);
  // Until the page has come, the name in the URL may be an API key.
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

/**
 * Fetches the status and the page, draws them, and schedules the next refresh.
 * @param {{ isRoutine?: boolean }} [options]
 *   A routine refresh redraws a page only if the page is live or the status has changed.
 */
async function refresh({ isRoutine } = {}) {
  const thisRefresh = ++latestRefresh;
  clearTimeout(timer);
  try {
    const fresh = await fetchStatus();
    if (thisRefresh !== latestRefresh) return;
    status = fresh;
    setServiceTime(status.now);
    const { context, page } = resolveRoute(status);
    const statusJson = JSON.stringify({ ...status, now: null });
    if (!isRoutine || page.isLive || statusJson !== drawnStatus) {
      const content = await page.render(context);
      if (thisRefresh !== latestRefresh) return;
      hasContent = true;
      drawnStatus = statusJson;
      show(content);
    }
  } catch (error) {
    if (thisRefresh !== latestRefresh) return;
    if (error instanceof Unauthorized) return signOut(error.message);
    drawnStatus = "";
    showFailure(error);
  }
  timer = setTimeout(() => document.hidden || refresh({ isRoutine: true }), REFRESH_MS);
}

/** Forgets the token, and shows the sign-in page with the problem, if there is one. @param {string | null} problem */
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

/** Starts a visit to the page that the route names. */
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
