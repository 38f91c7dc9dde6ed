//! Finds whose report it is when its API key has been revoked while the work was under way.
//!
//! Such a report must settle what the key's tenant has reserved. But whoever has a revoked key may
//! go on calling with it, and the reports of those calls must not be charged to the tenant.

use std::sync::Arc;

use itertools::Itertools;

use super::{Call, Limiter, Subject, prepared::Prepared};
use crate::{
    counters::{Action, Counter, Fit, Op, Plan, Reading},
    directory::Client,
    limit::{Limit, Millis},
    policy::Domain,
    storage::system_time,
    telemetry::DomainMetrics,
};

/// Where no receipt can tell, a report counts for this long after the tenant was last changed.
const GRACE: Millis = 3_600_000;

impl Limiter {
    /// Gives a report's subject as it was before its key was revoked, if the report is of work that
    /// began before that.
    pub(super) async fn as_last_owner<'a>(
        &self,
        domain: &'a Domain,
        call: &'a Call<'a>,
    ) -> Option<Subject<'a>> {
        let directory = (self.indexes.handle(&domain.name)?, &call.pinned);
        let subject = Subject::with_revoked_keys(domain, &call.attributes, directory);
        let Client::Tenant(_) = subject.client else { return None };
        let is_recent = system_time() < call.pinned.entry.get()?.version + GRACE;

        let counters =
            Prepared::new(&subject, &call.intent, &DomainMetrics::silent()).ok()?.planned.counters;
        let looks = counters.iter().filter_map(look_at_receipt).collect_vec();
        if looks.is_empty() {
            return is_recent.then_some(subject);
        }
        let idempotency_key = call.idempotency_key.clone();
        let plan = Arc::new(Plan::new(Action::Look, looks, idempotency_key));
        // A look fits only if the report is a retry, whose first try has used the receipt up.
        let is_known = |receipt: &Reading| receipt.used > 0 || receipt.fit == Fit::Now;
        let is_own = match self.store.apply(plan, call.timeout).await {
            Ok(outcome) if outcome.readings.iter().any(is_known) => true,
            Ok(outcome) if !outcome.is_degraded() => false,
            _ => is_recent,
        };
        is_own.then_some(subject)
    }
}

/// Makes a counter whose usage is what this counter's receipt holds. The receipt is read as a
/// balance, since nothing of a balance comes back with time.
fn look_at_receipt(counter: &Counter) -> Option<Counter> {
    let key = counter.extras.as_ref()?.receipt_key?;
    Some(Counter::new(key, counter.id, Limit::balance(0), Op::Check, 1))
}
