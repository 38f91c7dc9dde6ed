// Shows the names of clients, tiers and keys, and where a setting comes from.

/** @import { Context, Source } from "../../types.js" */

import { h } from "../dom.js";
import { badge, code, muted } from "./common.js";

const TIER_PREFIX = "tier:";
/** This name stands for all clients past a list's bound. A tenant of that name is `tenant:other`. */
const OTHER_CLIENTS = "other";

/** @type {Record<Source, string>} */
export const SOURCES = { directory: "Directory", policy: "Policy file", default: "Domain default", calls: "Its latest call" };

/**
 * Shows a name in isolation, so that one that runs from right to left leaves its sentence in order.
 * @param {string} name
 */
export const nameText = (name) => h("bdi", { class: "name" }, name);

/**
 * Parses the subject of a block or a change, which is a client or `tier:NAME`.
 * @param {string} subject @returns {{ tier?: string, client?: string }}
 */
export const parseSubject = (subject) =>
  subject.startsWith(TIER_PREFIX) ? { tier: subject.slice(TIER_PREFIX.length) } : { client: subject };

/** @param {string} subject */
export function subjectText(subject) {
  const { tier } = parseSubject(subject);
  return tier ? ["tier ", nameText(tier)] : nameText(subject);
}

/** Links a subject to its page, if it has one. @param {Context} context @param {string} subject */
export function subjectLink({ domain, link }, subject) {
  if (!subject) return muted("Directory");
  if (subject === OTHER_CLIENTS) return muted("All other clients");
  if (domain.has_descriptors) return nameText(subject);
  const { tier } = parseSubject(subject);
  const href = tier ? link("tenants", { tier }) : link("client", { name: subject });
  return h("a", { class: "subject", href, title: subject }, subjectText(subject));
}

/** Stands in the place of a subject for an override of a shared limit. */
export const allClients = () => muted("All clients (shared)");

/** @param {string | null} tier */
export const tierBadge = (tier) => (tier ? badge(tier) : muted("No tier"));

/** Shows the values that `where` picks, with any hash cut as short as a key's. @param {string} where */
export const whereText = (where) => code(where.replace(/sha256:[0-9a-f]{64}/g, shortKey));

/** Shortens a key's hash to as much as the audit log shows. @param {string} key */
export const shortKey = (key) => `${key.slice(0, "sha256:".length + 12)}…`;
