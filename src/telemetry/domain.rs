//! A domain's counters, found by number so that a call builds no labels. The policy bounds them.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, counter};

use super::{CallMetrics, NONE, OTHER, activity::DomainActivity, label, ratelimit::Hits};
use crate::policy::{Domain, Names, Rule};

/// For each domain in envoyproxy/ratelimit's format, which can have a rule for each customer.
const MAX_APPLIED_SERIES: usize = 1000;

/// A place for each name and one for none, each filled when it is first used.
struct ByName<T>(Box<[OnceLock<T>]>);

impl<T> ByName<T> {
    fn new(names: &Names) -> Self {
        Self::with_places(names.iter().len())
    }

    fn with_places(count: usize) -> Self {
        Self((0..=count).map(|_| OnceLock::new()).collect())
    }

    fn get(&self, number: Option<usize>, make: impl FnOnce() -> T) -> &T {
        self.0[number.map_or(0, |number| number + 1)].get_or_init(make)
    }
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Allowed,
    Limited,
    /// Allowed, but a limit in shadow would have refused it.
    Shadow,
}

impl Verdict {
    const NAMES: [&str; 3] = ["allowed", "limited", "shadow"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub struct DomainMetrics {
    pub(super) name: Arc<str>,
    pub(super) degraded: Counter,
    activity: OnceLock<Arc<DomainActivity>>,
    /// By tier, endpoint and verdict.
    decisions: ByName<ByName<[Counter; 3]>>,
    applied: Vec<Counter>,
    per_missing: ByName<Counter>,
    lease_missing: ByName<Counter>,
    hits: ByName<Arc<Hits>>,
}

impl DomainMetrics {
    pub fn new(domain: &Domain) -> Self {
        let applied = |limit| limit_counter("weir_limit_applied_total", domain, limit);
        let rules = domain.descriptors.as_ref().map_or(&[][..], |tree| &tree.rules);
        let paths = rules.iter().map(|it| &*it.rule.name).take(MAX_APPLIED_SERIES);
        let paths = paths.chain((rules.len() > MAX_APPLIED_SERIES).then_some(OTHER));
        Self {
            name: Arc::clone(&domain.name),
            degraded: counter!("weir_degraded_total", "domain" => label(&domain.name)),
            activity: OnceLock::new(),
            hits: ByName::with_places(rules.len()),
            decisions: ByName::new(&domain.tier_names),
            applied: domain.limit_names.iter().chain(paths).map(applied).collect(),
            per_missing: ByName::new(&domain.limit_names),
            lease_missing: ByName::new(&domain.limit_names),
        }
    }

    pub fn activity(&self, calls: &CallMetrics) -> &DomainActivity {
        self.activity.get_or_init(|| calls.activity.of(&self.name))
    }

    pub fn decided(
        &self,
        calls: &CallMetrics,
        domain: &Domain,
        tier: Option<usize>,
        endpoint: Option<usize>,
        verdict: Verdict,
    ) {
        let name = |names: &Names, number: Option<usize>| {
            label(number.map_or(NONE, |number| names.get(number)))
        };
        let by_endpoint = self.decisions.get(tier, || ByName::new(&domain.endpoints.names));
        let by_result = by_endpoint.get(endpoint, || {
            Verdict::NAMES.map(|result| {
                counter!(
                    "weir_decisions_total",
                    "domain" => label(&domain.name),
                    "tier" => name(&domain.tier_names, tier),
                    "endpoint" => name(&domain.endpoints.names, endpoint),
                    "result" => result,
                )
            })
        });
        by_result[verdict as usize].increment(1);
        self.activity(calls).decided(verdict);
    }

    pub fn lease_missing(&self, domain: &Domain, rule: &Rule) {
        let make = || limit_counter("weir_lease_missing_total", domain, &rule.name);
        self.lease_missing.get(Some(rule.number), make).increment(1);
    }

    pub fn per_missing(&self, domain: &Domain, rule: &Rule) {
        let make = || limit_counter("weir_per_missing_total", domain, &rule.name);
        self.per_missing.get(Some(rule.number), make).increment(1);
    }

    pub fn applied(&self, rule: &Rule) {
        self.applied[rule.number.min(self.applied.len() - 1)].increment(1);
    }

    /// None is for the limits that descriptors bring along.
    pub fn hits(&self, rule: Option<&Rule>, make: impl FnOnce() -> Arc<Hits>) -> &Arc<Hits> {
        self.hits.get(rule.map(|rule| rule.number), make)
    }
}

fn limit_counter(name: &'static str, domain: &Domain, limit: &str) -> Counter {
    counter!(name, "domain" => label(&domain.name), "limit" => label(limit))
}
