//! The metrics of calls that outlast a reload of the policy.

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::{
    DomainMetrics,
    client_counter::{ClientCounter, SeriesLabels},
    logs::Throttle,
    series::Histogram,
    symptoms::{Rejections, Symptom, UnknownNames},
};
use crate::{
    activity::{Activity, TopList, Verdict},
    per_worker::Count,
    policy::{Problem, Problems},
    storage::StoreError,
};

/// The metrics that all workers and all domains share.
pub struct CallMetrics {
    pub(super) refusals: ClientCounter,
    pub(super) shadow_refusals: ClientCounter,
    pub(super) near_calls: ClientCounter,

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
    /// This counts the times that the store failed a call, whether or not the call was decided
    /// without it.
    pub store_failures: Count,
    /// Why the latest policy did not load. It is empty if that one is in force.
    pub policy_problems: Mutex<Vec<Problem>>,
    store_error_log: Throttle,
}

impl CallMetrics {
    pub fn new(max_limited_series: usize) -> Self {
        StoreError::declare_metric();
        Self {
            refusals: ClientCounter::new("weir_limited_total", "Refused calls", max_limited_series),
            shadow_refusals: ClientCounter::new(
                "weir_shadow_total",
                "Calls that a limit in shadow would refuse",
                max_limited_series,
            ),
            near_calls: ClientCounter::new(
                "weir_near_limit_total",
                "Allowed calls that left 80% or more of a limit used",
                max_limited_series,
            ),
            activity: Activity::default(),

            decision_seconds: Histogram::new(
                "weir_decision_seconds",
                "Time from a call to its decision.",
            ),
            store_seconds: Histogram::new(
                "weir_store_seconds",
                "Time that a call waited for the store.",
            ),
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
                "the policy has no such meter, so no limit counts its amounts",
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
            store_failures: Count::default(),
            policy_problems: Mutex::default(),
            store_error_log: Throttle::new(),
        }
    }

    /// Notes how a try to load the policy has ended. A new policy may know names that the old
    /// lacked.
    pub fn policy_tried(&self, failure: Option<&Problems>) {
        if failure.is_none() {
            self.unknown_domain.forget();
            self.unknown_meter.forget();
            self.unknown_endpoint.forget();
            self.unknown_tier.forget();
            self.method_missing.forget();
        }
        *self.policy_problems.lock() =
            failure.map(|problems| problems.0.clone()).unwrap_or_default();
    }

    /// Counts and logs a call that a limit has refused, or in shadow would have.
    pub fn refused(
        &self,
        verdict: Verdict,
        metrics: &DomainMetrics,
        client: &str,
        endpoint: Option<&str>,
        limit: &str,
    ) {
        let (refusals, list, event) = match verdict {
            Verdict::Shadow => (&self.shadow_refusals, TopList::Shadow, "would be refused"),
            _ => (&self.refusals, TopList::Refused, "refused"),
        };
        let domain = &*metrics.name;
        tracing::debug!(domain, client, endpoint, limit, "{event}");
        refusals.count(SeriesLabels::new(domain, client, endpoint, limit));
        metrics.activity(&self.activity).add(list, client, endpoint, limit, 1);
    }

    /// Counts an allowed call that has left this `percent` of a limit used.
    pub fn near(&self, metrics: &DomainMetrics, client: &str, limit: &str, percent: u64) {
        self.near_calls.count(SeriesLabels::new(&metrics.name, client, None, limit));
        metrics.activity(&self.activity).add(TopList::Near, client, None, limit, percent);
    }

    /// Counts a call that was decided without the store.
    pub fn degraded(&self, metrics: &DomainMetrics) {
        self.store_failures.increment();
        metrics.degraded.increment();
        self.without_store.count();
    }

    /// Counts and logs a call that got no decision because of the store.
    pub fn store_failed(&self, error: &StoreError) {
        self.store_failures.increment();
        error.count();
        if self.store_error_log.is_due() {
            tracing::error!("a call got no decision: {error}");
        }
    }
}
