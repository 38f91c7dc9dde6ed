//! Finds the counters behind a decision, for the reports of a replay.

use std::sync::Arc;

use super::{Call, Subject, prepared::Prepared};
use crate::{counters::Counter, directory::TenantIndex, policy::Domain, telemetry::DomainMetrics};

impl Call<'_> {
    /// Gives the call's counters, in the order that their states have in its decision.
    pub fn counters(&self, domain: &Domain, index: Option<Arc<TenantIndex>>) -> Vec<Counter> {
        let directory = index.map(|index| (index.into(), &self.pinned));
        let subject = Subject::new(domain, &self.attributes, None, directory);
        let prepared = Prepared::new(&subject, &self.intent, &DomainMetrics::silent());
        prepared.map(|prepared| prepared.planned.counters).unwrap_or_default()
    }
}
