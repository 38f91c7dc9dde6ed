/** @import { Domain } from "./types.js" */

import { auditPage } from "./page-audit.js";
import { clientPage } from "./page-client.js";
import { exceptionsPage } from "./page-exceptions.js";
import { healthPage } from "./page-health.js";
import { overviewPage } from "./page-overview.js";
import { policyPage } from "./page-policy.js";
import { tenantsPage } from "./page-tenants.js";

const PAGES = {
  overview: overviewPage,
  tenants: tenantsPage,
  exceptions: exceptionsPage,
  policy: policyPage,
  audit: auditPage,
  health: healthPage,
  client: clientPage,
};

/** The pages that a domain has, by their names in the address. @param {Domain} domain */
export const pagesOf = (domain) =>
  new Map(Object.entries(PAGES).filter(([, page]) => !(page.needsClients && domain.has_descriptors)));
