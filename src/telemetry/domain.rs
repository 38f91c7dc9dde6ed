//! A domain's metrics. They are found by number, so that a call builds no labels, and the policy
//! bounds how many there are.

use std::sync::{Arc, OnceLock};

use metrics::counter;

use super::{
    NONE, label,
    series::CallCounter,
    symptoms::{Need, Sighting, Symptom},
};
use crate::{
    activity::{Activity, DomainActivity, Verdict},
    limit::Kind,
    policy::{Domain, Rule, attribute::needed_for},
};

/// Has a slot for each of a policy's numbered names and one for no name. A slot is filled when it
/// is first used.
struct ByName<T>(Box<[OnceLock<T>]>);

impl<T> ByName<T> {
    fn new(count: usize) -> Self {
        Self((0..=count).map(|_| OnceLock::new()).collect())
    }

    fn get(&self, number: Option<usize>, make: impl FnOnce() -> T) -> &T {
        self.0[number.map_or(0, |number| number + 1)].get_or_init(make)
    }
}

/// The calls that lack what one limit needs.
struct Lack {
    limit: Arc<str>,
    need: Need,
    counter: CallCounter,
    symptom: Symptom,
}

/// The metrics of one domain, under one load of the policy.
pub struct DomainMetrics {
    pub(super) name: Arc<str>,
    pub(super) degraded: CallCounter,
    activity: OnceLock<Arc<DomainActivity>>,
    tier_labels: Vec<String>,
    endpoint_labels: Vec<String>,
    /// The series of `weir_decisions_total`, by tier, endpoint and verdict.
    decisions: ByName<ByName<[CallCounter; 3]>>,
    /// The series of `weir_limit_applied_total`, by the number of the limit.
    applied: Vec<CallCounter>,
    per_missing: ByName<Box<Lack>>,
    lease_missing: ByName<Box<Lack>>,
    identity_missing: ByName<Box<Lack>>,
    is_silent: bool,
}

impl DomainMetrics {
    pub fn new(domain: &Domain) -> Self {
        let limit_count = domain.limit_names.iter().len();
        Self {
            tier_labels: domain.tier_names.iter().map(label).collect(),
            endpoint_labels: domain.endpoints.names.iter().map(label).collect(),
            decisions: ByName::new(domain.tiers.len()),
            per_missing: ByName::new(limit_count),
            lease_missing: ByName::new(limit_count),
            identity_missing: ByName::new(limit_count),
            ..Self::of_limits(&domain.name, domain.limit_names.iter())
        }
    }

    /// Lays out metrics for these limits, in the order of their numbers, with no tiers or
    /// endpoints.
    pub fn of_limits<'a>(domain: &Arc<str>, limits: impl Iterator<Item = &'a str>) -> Self {
        let applied = limits.map(|limit| limit_counter("weir_limit_applied_total", domain, limit));
        Self {
            name: Arc::clone(domain),
            degraded: CallCounter::new(counter!("weir_degraded_total", "domain" => label(domain))),
            applied: applied.collect(),
            is_silent: false,
            ..Self::silent()
        }
    }

    /// Makes metrics that count nothing, for planning a call that nobody has made.
    pub fn silent() -> Self {
        Self {
            name: Arc::default(),
            degraded: Default::default(),
            activity: OnceLock::new(),
            tier_labels: Vec::new(),
            endpoint_labels: Vec::new(),
            decisions: ByName::new(0),
            applied: Vec::new(),
            per_missing: ByName::new(0),
            lease_missing: ByName::new(0),
            identity_missing: ByName::new(0),
            is_silent: true,
        }
    }

    /// Gives this domain's part of the activity of all domains.
    pub(super) fn activity(&self, all: &Activity) -> &DomainActivity {
        self.activity.get_or_init(|| all.of(&self.name))
    }

    /// Counts a call's verdict.
    pub fn decided(
        &self,
        activity: &Activity,
        tier: Option<usize>,
        endpoint: Option<usize>,
        verdict: Verdict,
    ) {
        let label_of = |labels: &[String], number: Option<usize>| {
            number.map_or(NONE, |number| &labels[number]).to_owned()
        };
        let by_endpoint = self.decisions.get(tier, || ByName::new(self.endpoint_labels.len()));
        let by_result = by_endpoint.get(endpoint, || {
            Verdict::NAMES.map(|result| {
                CallCounter::new(counter!(
                    "weir_decisions_total",
                    "domain" => label(&self.name),
                    "tier" => label_of(&self.tier_labels, tier),
                    "endpoint" => label_of(&self.endpoint_labels, endpoint),
                    "result" => result,
                ))
            })
        });
        by_result[verdict as usize].increment();
        self.activity(activity).decided(verdict);
    }

    /// Counts a request that had no lease, and so took no place under a concurrent limit, or took a
    /// hit for good under one with `count`.
    pub fn lease_missing(&self, rule: &Rule) {
        let need = || match rule.limit.kind {
            Kind::Concurrent => Need::Lease,
            _ => Need::Report,
        };
        self.count_lack(&self.lease_missing, "weir_lease_missing_total", rule, need);
    }

    /// Counts a call that did not say who made it, and so shared the rule's counter with others.
    pub fn identity_missing(&self, rule: &Rule) {
        let metric = "weir_identity_missing_total";
        self.count_lack(&self.identity_missing, metric, rule, || Need::Identity);
    }

    /// Counts a call that lacked an attribute of the rule's `per`.
    pub fn per_missing(&self, rule: &Rule) {
        let names = rule.options.per.iter().map(|name| needed_for(name).to_owned());
        let need = || Need::Attributes(names.collect());
        self.count_lack(&self.per_missing, "weir_per_missing_total", rule, need);
    }

    /// The first such call under each load of the policy is logged.
    fn count_lack(
        &self,
        lacks: &ByName<Box<Lack>>,
        metric: &'static str,
        rule: &Rule,
        need: impl FnOnce() -> Need,
    ) {
        if self.is_silent {
            return;
        }
        let lack = lacks.get(Some(rule.number), || {
            let (limit, need) = (Arc::clone(&rule.name), need());
            let effect = need.describe(&limit);
            tracing::warn!(domain = &*self.name, limit = &*limit, "calls lack {effect}");
            let counter = limit_counter(metric, &self.name, &limit);
            Box::new(Lack { limit, need, counter, symptom: Symptom::default() })
        });
        lack.counter.increment();
        lack.symptom.count();
    }

    /// Lists each limit whose calls have lately lacked something, with what that is.
    pub fn lacks(&self) -> impl Iterator<Item = (&str, &Need, Sighting)> {
        let lacks =
            self.lease_missing.0.iter().chain(&self.per_missing.0).chain(&self.identity_missing.0);
        let lacks = lacks.filter_map(OnceLock::get);
        lacks.filter_map(|lack| Some((&*lack.limit, &lack.need, lack.symptom.sighting()?)))
    }

    /// Counts a call that the limit with this number applies to.
    pub fn applied(&self, limit: usize) {
        if let Some(counter) = self.applied.get(limit) {
            counter.increment();
        }
    }
}

fn limit_counter(name: &'static str, domain: &str, limit: &str) -> CallCounter {
    CallCounter::new(counter!(name, "domain" => label(domain), "limit" => label(limit)))
}
