// Draws what surrounds every page: navigation, the domain switch, search, and who is signed in.

/** @import { Child } from "./dom.js" */
/** @import { Context, Status } from "../types.js" */

import { focusPage, h } from "./dom.js";
import { counted, regionsNamed } from "./format.js";
import { pagesOf } from "./pages/index.js";
import { apiText, apiWords, button, code, muted, notice, withDetail } from "./parts/common.js";
import { select, withValue } from "./parts/fields.js";
import { icon } from "./parts/icons.js";
import { searchBox } from "./parts/search.js";
import { routeUrl } from "./route.js";

const ROLES = { read: "Read only", full: "Full access", "self-service": "Self-service" };

export const brand = () => h("div", { class: "brand" }, h("img", { src: "images/logo.svg", alt: "", width: 26, height: 26 }), "Weir");

/**
 * Draws the sidebar, the top bar and the alerts around a page.
 * @param {Context} context
 * @param {{ pageName: string, visit: number, problem: Child, signOut: () => void }} state
 *   A new `visit` gets a new page, with none of the last one's typing.
 * @param {Child} content If it is null, the page stays as it is.
 */
export function shell(context, { pageName, visit, problem, signOut }, content) {
  const { status, domain } = context;
  const isLive = pagesOf(domain).get(pageName)?.isLive && !problem && status.store_up;
  return h("div", { class: "shell" },
    button("Skip to the page", focusPage, { class: "button skip" }),
    h("aside", { class: "sidebar" },
      brand(),
      domainSwitch(context, pageName),
      navigation(context, pageName),
      h("div", { class: "account" },
        h("div", {}, withDetail(h("strong", {}, status.who), ROLES[status.role])),
        button(icon("leave"), signOut, { class: "button quiet", "aria-label": "Sign out", title: "Sign out" }))),
    h("div", { class: "workspace" },
      h("header", { class: "top-bar" },
        !domain.has_descriptors && searchBox(context),
        h("div", { class: "health" },
          isLive && h("span", { class: "live", title: "This page refreshes by itself" }, "Live"),
          status.region && h("span", {}, `Region: ${status.region}`),
          h("span", {}, `Store: ${status.store}`),
          h("span", {}, `Version ${status.version}`))),
      h("div", { class: "alerts" },
        problem && notice("bad", ["What you see may be out of date. ", problem]),
        !status.store_up && notice("bad", "Weir cannot reach its store. Until it is back, usage is not known and nothing can be changed."),
        regionsNotice(status),
        policyNotice(status)),
      h("main", { tabindex: -1, "data-key": visit, "data-keep": !content }, content)));
}

/** Names the regions that cannot be heard. Without the store none can be, and that has a notice of its own. @param {Status} status */
function regionsNotice({ missing_regions: missing, store_up: isStoreUp }) {
  return isStoreUp && missing.length > 0 &&
    notice("warning", `The figures here lack ${regionsNamed(missing)}, which cannot be heard. Changes made here take effect there once the link is back.`);
}

/** Says why the policy on disk is not in force, if it is not. @param {Status} status */
export function policyNotice({ policy_problems: [first, ...others], domains }) {
  return first && notice("bad", [
    `The policy did not load, so ${domains.length ? "an older one is in force" : "calls fail"}. `,
    code(first.line ? `${first.file}:${first.line}` : first.file), ": ", apiWords(first.cause), ". ", apiText(first.suggestion),
    others.length > 0 && [" ", muted([code("weir validate"), ` lists ${counted(others.length, "more mistake")}.`])],
  ]);
}

/** @param {Context} context @param {string} pageName */
function domainSwitch({ status, domain }, pageName) {
  const open = withValue((name) => {
    location.hash = routeUrl(pageName === "client" ? "overview" : pageName, { domain: name });
  });
  // The key makes the control follow the route, also after the browser's Back.
  return status.domains.length > 1 && h("label", { class: "domain" }, h("span", {}, "Domain"),
    select("domain", status.domains.map(({ name }) => name), domain.name, { onchange: open, "data-key": domain.name }));
}

/** @param {Context} context @param {string} pageName */
function navigation({ domain, link }, pageName) {
  const links = [...pagesOf(domain)].map(([name, page]) =>
    page.icon && h("a", { href: link(name), "aria-current": name === pageName && "page" }, icon(page.icon), page.title));
  return h("nav", { "aria-label": "Pages" }, links);
}
