//! What is recorded of calls whatever the policy.

use foldhash::HashSet;
use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::Mutex;

use super::{
    DomainMetrics, Verdict,
    activity::{Activity, List},
    logs::Throttle,
    ratelimit::{Event, Statistics},
    refusals::{Refusal, Refusals},
};
use crate::store::StoreError;

/// Callers choose these names, so only so many are remembered and logged.
const MAX_LOGGED_NAMES: usize = 100;
const MAX_LOGGED_CHARS: usize = 100;

pub struct CallMetrics {
    pub(super) refusals: Refusals,
    pub(super) shadow_refusals: Refusals,
    pub(super) near_calls: Refusals,
    pub ratelimit: Statistics,
    pub activity: Activity,
    pub decision_seconds: Histogram,
    pub store_seconds: Histogram,
    pub invalid: Counter,
    pub shed: Counter,
    pub unauthenticated: Counter,
    pub unknown_domain: UnknownNames,
    pub unknown_meter: UnknownNames,
    store_error_log: Throttle,
}

impl CallMetrics {
    pub fn new(max_limited_series: usize) -> Self {
        StoreError::declare_metric();
        Self {
            refusals: Refusals::new("weir_limited_total", "Refused calls", max_limited_series),
            shadow_refusals: Refusals::new(
                "weir_shadow_total",
                "Calls that a limit in shadow would refuse",
                max_limited_series,
            ),
            near_calls: Refusals::new(
                "weir_near_limit_total",
                "Allowed calls that left 80% or more of a limit used",
                max_limited_series,
            ),
            activity: Activity::default(),
            ratelimit: Statistics::new(max_limited_series),
            decision_seconds: histogram!("weir_decision_seconds"),
            store_seconds: histogram!("weir_store_seconds"),
            invalid: counter!("weir_invalid_calls_total"),
            shed: counter!("weir_shed_total"),
            unauthenticated: counter!("weir_unauthenticated_total"),
            unknown_domain: UnknownNames::new(
                "weir_unknown_domain_total",
                "no policy has this domain, so its calls are not limited",
            ),
            unknown_meter: UnknownNames::new(
                "weir_unknown_meter_total",
                "no limit has this meter, so its amounts are not counted",
            ),
            store_error_log: Throttle::new(),
        }
    }

    pub fn refused(
        &self,
        verdict: Verdict,
        metrics: &DomainMetrics,
        client: &str,
        endpoint: Option<&str>,
        limit: &str,
    ) {
        let (refusals, list, event) = match verdict {
            Verdict::Shadow => (&self.shadow_refusals, List::Shadow, "would be refused"),
            _ => (&self.refusals, List::Refused, "refused"),
        };
        let domain = &*metrics.name;
        tracing::debug!(domain, client, endpoint, limit, "{event}");
        refusals.count(Refusal::new(domain, client, endpoint, limit));
        metrics.activity(self).add(list, client, endpoint, limit, 1);
    }

    pub fn near(&self, metrics: &DomainMetrics, client: &str, limit: &str, percent: u64) {
        self.near_calls.count(Refusal::new(&metrics.name, client, None, limit));
        metrics.activity(self).add(List::Near, client, None, limit, percent);
    }

    pub fn degraded(&self, metrics: &DomainMetrics) {
        self.ratelimit.count(Event::StoreFailed);
        metrics.degraded.increment(1);
    }

    pub fn store_failed(&self, error: &StoreError) {
        self.ratelimit.count(Event::StoreFailed);
        error.count();
        if self.store_error_log.is_due() {
            tracing::error!("a call got no decision: {error}");
        }
    }
}

/// Counts the calls that name something unknown, and logs each name once.
pub struct UnknownNames {
    calls: Counter,
    warning: &'static str,
    logged: Mutex<HashSet<String>>,
}

impl UnknownNames {
    fn new(metric: &'static str, warning: &'static str) -> Self {
        Self { calls: counter!(metric), warning, logged: Mutex::default() }
    }

    pub fn count(&self, name: &str) {
        self.calls.increment(1);
        let name: String = name.chars().take(MAX_LOGGED_CHARS).collect();
        let mut logged = self.logged.lock();
        if logged.len() < MAX_LOGGED_NAMES && !logged.contains(&name) {
            tracing::warn!(name, "{}", self.warning);
            logged.insert(name);
        }
    }
}
