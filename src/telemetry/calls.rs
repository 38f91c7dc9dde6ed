//! What is recorded of calls whatever the policy.

use std::sync::atomic::AtomicBool;

use metrics::{Histogram, histogram};
use parking_lot::Mutex;

use super::{
    DomainMetrics,
    logs::Throttle,
    ratelimit::{Event, Statistics},
    refusals::{Refusal, Refusals},
    symptoms::{Rejections, Symptom, UnknownNames},
};
use crate::{
    activity::{Activity, List, Verdict},
    policy::{Problem, Problems},
    storage::StoreError,
};

pub struct CallMetrics {
    pub(super) refusals: Refusals,
    pub(super) shadow_refusals: Refusals,
    pub(super) near_calls: Refusals,
    pub ratelimit: Statistics,
    pub activity: Activity,
    pub decision_seconds: Histogram,
    pub store_seconds: Histogram,
    pub invalid: Rejections,
    pub shed: Rejections,
    pub unauthenticated: Rejections,
    /// A call that is not one of `weir check` has come since the doctor last cleared this.
    pub has_traffic: AtomicBool,
    pub unknown_domain: UnknownNames,
    pub unknown_meter: UnknownNames,
    pub unknown_endpoint: UnknownNames,
    pub unknown_tier: UnknownNames,
    /// The endpoints that calls have missed for lack of a method.
    pub method_missing: UnknownNames,
    /// The calls that were decided without the store.
    pub without_store: Symptom,
    /// Why the latest policy did not load. It is empty if that one is in force.
    pub policy_problems: Mutex<Vec<Problem>>,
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
            invalid: Rejections::new("weir_invalid_calls_total"),
            shed: Rejections::new("weir_shed_total"),
            unauthenticated: Rejections::new("weir_unauthenticated_total"),
            has_traffic: AtomicBool::new(false),
            unknown_domain: UnknownNames::new(
                "weir_unknown_domain_total",
                "no policy has this domain, so its calls are not limited",
            ),
            unknown_meter: UnknownNames::new(
                "weir_unknown_meter_total",
                "no limit has this meter, so its amounts are not counted",
            ),
            unknown_endpoint: UnknownNames::new(
                "weir_unknown_endpoint_total",
                "the policy has no such endpoint, so its calls meet no endpoint's limits",
            ),
            unknown_tier: UnknownNames::new(
                "weir_unknown_tier_total",
                "the policy has no such tier, so its calls get the default one",
            ),
            method_missing: UnknownNames::new(
                "weir_method_missing_total",
                "calls have this endpoint's path but no `method`, so they escape its limits",
            ),
            without_store: Symptom::default(),
            policy_problems: Mutex::default(),
            store_error_log: Throttle::new(),
        }
    }

    /// Notes how a try to load the policy has ended. A new policy may know names that the old lacked.
    pub fn policy_tried(&self, failure: Option<&Problems>) {
        if failure.is_none() {
            self.unknown_domain.forget();
            self.unknown_meter.forget();
            self.unknown_endpoint.forget();
            self.unknown_tier.forget();
            self.method_missing.forget();
        }
        *self.policy_problems.lock() = failure.map(|it| it.0.clone()).unwrap_or_default();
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
        self.without_store.count();
    }

    pub fn store_failed(&self, error: &StoreError) {
        self.ratelimit.count(Event::StoreFailed);
        error.count();
        if self.store_error_log.is_due() {
            tracing::error!("a call got no decision: {error}");
        }
    }
}
