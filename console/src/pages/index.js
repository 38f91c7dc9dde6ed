// Lists the console's pages. Each is given a `Context`, reads what it needs from the API, and returns its elements.

/** @import { Domain } from "../../types.js" */

import { auditPage } from "./audit.js";
import { clientPage } from "./client.js";
import { exceptionsPage } from "./exceptions.js";
import { healthPage } from "./health.js";
import { overviewPage } from "./overview.js";
import { policyPage } from "./policy.js";
import { tenantsPage } from "./tenants.js";

const PAGES = {
  overview: overviewPage,
  tenants: tenantsPage,
  exceptions: exceptionsPage,
  policy: policyPage,
  audit: auditPage,
  health: healthPage,
  client: clientPage,
};

/** Returns the pages that a domain has, by their names in the route. @param {Domain} domain */
export const pagesOf = (domain) =>
  new Map(Object.entries(PAGES).filter(([, page]) => !(page.needsClients && domain.has_descriptors)));
