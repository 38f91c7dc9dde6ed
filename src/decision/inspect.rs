//! Looks into decisions for those who report on them.

use std::sync::Arc;

use super::{Call, InForce, Subject, planner};
use crate::{directory::Book, policy::Domain, store::Counter, telemetry::DomainMetrics};

impl InForce {
    pub fn metrics_of(&self, domain: &Domain) -> &DomainMetrics {
        &self.metrics[domain.number]
    }
}

impl Call<'_> {
    /// Its counters, at the places that their states have in its decision.
    pub fn counters(&self, domain: &Domain, book: Option<Arc<Book>>) -> Vec<Counter> {
        let directory = book.map(|book| (book, &self.held));
        let subject = Subject::new(domain, &self.attributes, None, directory);
        planner::plan(&subject, &self.intent, &DomainMetrics::silent()).unwrap_or_default().counters
    }
}
