// How clients, tiers, keys and sources are shown.

/** @import { Context, Source } from "../../types.js" */

import { h } from "../dom.js";
import { badge, muted } from "./common.js";

const TIER_PREFIX = "tier:";
/** Stands for all clients past a list's bound. A tenant of that name is `tenant:other`. */
const OTHER_CLIENTS = "other";

/** @type {Record<Source, string>} */
export const SOURCES = { directory: "Directory", policy: "Policy file", default: "Domain default", calls: "Its latest call" };

/** Isolated, so that a right-to-left name leaves its sentence in order. @param {string} name */
export const nameText = (name) => h("bdi", { class: "name" }, name);

/** @param {string} subject A client, or tier:NAME. @returns {{ tier?: string, client?: string }} */
export const parseSubject = (subject) =>
  subject.startsWith(TIER_PREFIX) ? { tier: subject.slice(TIER_PREFIX.length) } : { client: subject };

/** @param {string} subject */
export function subjectText(subject) {
  const { tier } = parseSubject(subject);
  return tier ? ["tier ", nameText(tier)] : nameText(subject);
}

/** @param {Context} context @param {string} subject */
export function subjectLink({ domain, link }, subject) {
  if (!subject) return muted("Directory");
  if (subject === OTHER_CLIENTS) return muted("All other clients");
  if (domain.has_descriptors) return nameText(subject);
  const { tier } = parseSubject(subject);
  const href = tier ? link("tenants", { tier }) : link("client", { name: subject });
  return h("a", { class: "subject", href, title: subject }, subjectText(subject));
}

/** @param {string | null} tier */
export const tierBadge = (tier) => (tier ? badge(tier) : muted("No tier"));

/** As much of the hash as the audit log shows. @param {string} key */
export const shortKey = (key) => `${key.slice(0, "sha256:".length + 12)}…`;
