//! Keeps the overrides that resize a domain's shared limits.

use std::sync::Arc;

use super::{Baseline, ChangeError, Draft, Override, OverrideTarget, TenantIndex};
use crate::policy::{Domain, Mistake, Tenant};

/// This subject has the overrides of all pools. It begins as a key's does, so that no tenant's name
/// can be taken for it, in any version.
pub const POOLS: &str = "key:shared";

impl TenantIndex {
    /// Gives the pools that have overrides, as the limits of a tenant that stands for them.
    pub fn resized_pools(&self, domain: &Domain) -> Option<Arc<Tenant>> {
        let entry = self.has_resized_pools().then(|| self.get(POOLS))??;
        Some(entry.tenant(domain, None, || None))
    }
}

impl Draft<'_> {
    pub fn resize_pool(&mut self, mut new: Override) -> Result<(), Mistake> {
        let domain = self.domain;
        let record = self.record(POOLS.into());
        let baseline = Baseline::of_subject(domain, POOLS, record);
        let rule = baseline.rule(new.target.limit.trim()).map_err(|_| {
            let pools = domain.shared.rules().iter().map(|rule| &*rule.name);
            Mistake::unknown("shared limit", &new.target.limit, pools)
        })?;
        new.target.limit = rule.name.to_string();
        record.add_override(baseline, new)
    }

    pub fn end_pool_override(&mut self, target: &OverrideTarget) -> Result<(), ChangeError> {
        self.end_override_of(POOLS.into(), "the shared limits", target)
    }
}
