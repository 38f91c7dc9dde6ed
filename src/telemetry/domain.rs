//! A domain's counters, found by number so that a call builds no labels. The policy bounds them.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, counter};

use super::{
    CallMetrics, NONE, OTHER, label,
    ratelimit::Hits,
    symptoms::{Need, Sighting, Symptom},
};
use crate::{
    activity::{DomainActivity, Verdict},
    policy::{Domain, Names, Rule},
};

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

/// The calls that lack what one limit needs.
struct Lack {
    limit: Arc<str>,
    need: Need,
    counter: Counter,
    symptom: Symptom,
}

pub struct DomainMetrics {
    pub(super) name: Arc<str>,
    pub(super) degraded: Counter,
    activity: OnceLock<Arc<DomainActivity>>,
    /// By tier, endpoint and verdict.
    decisions: ByName<ByName<[Counter; 3]>>,
    applied: Vec<Counter>,
    per_missing: ByName<Box<Lack>>,
    lease_missing: ByName<Box<Lack>>,
    identity_missing: ByName<Box<Lack>>,
    hits: ByName<Arc<Hits>>,
    is_silent: bool,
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
            identity_missing: ByName::new(&domain.limit_names),
            is_silent: false,
        }
    }

    /// For planning a call that nobody has made, of which nothing may be counted.
    pub fn silent() -> Self {
        Self {
            name: Arc::default(),
            degraded: Counter::noop(),
            activity: OnceLock::new(),
            hits: ByName::with_places(0),
            decisions: ByName::with_places(0),
            applied: vec![Counter::noop()],
            per_missing: ByName::with_places(0),
            lease_missing: ByName::with_places(0),
            identity_missing: ByName::with_places(0),
            is_silent: true,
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
        let metric = "weir_lease_missing_total";
        self.count_lack((&self.lease_missing, metric), domain, rule, || Need::Lease);
    }

    pub fn identity_missing(&self, domain: &Domain, rule: &Rule) {
        let metric = "weir_identity_missing_total";
        self.count_lack((&self.identity_missing, metric), domain, rule, || Need::Identity);
    }

    pub fn per_missing(&self, domain: &Domain, rule: &Rule) {
        let need = || Need::Attributes(rule.options.per.iter().map(|it| it.to_string()).collect());
        self.count_lack((&self.per_missing, "weir_per_missing_total"), domain, rule, need);
    }

    /// The first such call under each load of the policy is logged.
    fn count_lack(
        &self,
        (lacks, metric): (&ByName<Box<Lack>>, &'static str),
        domain: &Domain,
        rule: &Rule,
        need: impl FnOnce() -> Need,
    ) {
        if self.is_silent {
            return;
        }
        let lack = lacks.get(Some(rule.number), || {
            let (limit, need) = (Arc::clone(&rule.name), need());
            let effect = need.describe(&limit);
            tracing::warn!(domain = &*domain.name, limit = &*limit, "calls lack {effect}");
            let counter = limit_counter(metric, domain, &limit);
            Box::new(Lack { limit, need, counter, symptom: Symptom::default() })
        });
        lack.counter.increment(1);
        lack.symptom.count();
    }

    /// Each limit whose calls have lately lacked something, with what that is.
    pub fn lacks(&self) -> impl Iterator<Item = (&str, &Need, Sighting)> {
        let lacks =
            self.lease_missing.0.iter().chain(&self.per_missing.0).chain(&self.identity_missing.0);
        let lacks = lacks.filter_map(OnceLock::get);
        lacks.filter_map(|lack| Some((&*lack.limit, &lack.need, lack.symptom.sighting()?)))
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
