//! A loaded policy. Its domains share one set of names, whichever format each is in.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{DescriptorDomain, FormatSettings};
use crate::{
    limit::CounterId,
    policy::{self, DEFAULT_DOMAIN, Domain, Mistake, PolicyChange, Problem, Scope, lowercase},
    telemetry::DomainMetrics,
    usage::KeptDays,
};

/// A domain in one of the two formats.
#[derive(Debug)]

pub enum AnyDomain {
    /// It is in Weir's own format.
    Native(Arc<Domain>),
    /// It is in envoyproxy/ratelimit's format.
    Descriptors(DescriptorDomain),
}

impl AnyDomain {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Native(domain) => &domain.name,
            Self::Descriptors(domain) => &domain.name,
        }
    }

    /// Gives its index among the policy's domains.
    pub fn number(&self) -> usize {
        match self {
            Self::Native(domain) => domain.number,
            Self::Descriptors(domain) => domain.number,
        }
    }

    pub fn as_native(&self) -> Option<&Domain> {
        match self {
            Self::Native(domain) => Some(domain),
            Self::Descriptors(_) => None,
        }
    }

    fn as_descriptors(&self) -> Option<&DescriptorDomain> {
        match self {
            Self::Native(_) => None,
            Self::Descriptors(domain) => Some(domain),
        }
    }
}

/// The domains of all of a policy's files, or of all of its xDS resources.
#[derive(Debug, Default)]
pub struct Policy {
    pub(super) domains: Vec<AnyDomain>,
    by_name: HashMap<Arc<str>, usize>,
    /// Only in Weir's own format does a domain's letter case not matter.
    by_lower_case_name: HashMap<Box<str>, usize>,
    pub settings: Arc<FormatSettings>,
    /// These name what is written in the files and has no effect.
    pub warnings: Vec<Problem>,
}

impl Policy {
    pub(super) fn new(settings: &FormatSettings) -> Self {
        Self { settings: Arc::new(settings.clone()), ..Self::default() }
    }

    /// Adds a domain whose name is new, and whose number is the next one.
    pub(super) fn push(&mut self, domain: AnyDomain) {
        self.by_name.insert(Arc::clone(domain.name()), domain.number());
        if let AnyDomain::Native(domain) = &domain {
            self.by_lower_case_name.insert(lowercase(&domain.name).into(), domain.number);
        }
        self.domains.push(domain);
    }

    pub fn domain(&self, name: &str) -> Option<&AnyDomain> {
        let number =
            self.by_name.get(name).or_else(|| self.by_lower_case_name.get(&*lowercase(name)))?;
        Some(&self.domains[*number])
    }

    /// Finds the domain that has the name and the format of another policy's.
    fn version_of(&self, other: &AnyDomain) -> Option<&AnyDomain> {
        let is_native = |domain: &AnyDomain| domain.as_native().is_some();
        self.domain(other.name()).filter(|own| is_native(own) == is_native(other))
    }

    /// Finds the domain that a command means. With no name, it is the only one or else the default.
    pub fn choose_domain(&self, name: Option<&str>) -> Result<&AnyDomain, Mistake> {
        let name = match (name, self.domains()) {
            (None, [only]) => return Ok(only),
            _ => name.unwrap_or(DEFAULT_DOMAIN),
        };
        self.domain(name).ok_or_else(|| {
            let known = self.domains.iter().map(AnyDomain::name).join(", ");
            Mistake::new(
                format!("the policy has no domain `{name}`"),
                format!("choose one with --domain: {known}"),
            )
        })
    }

    /// Gives all domains, in the order of their numbers.
    pub fn domains(&self) -> &[AnyDomain] {
        &self.domains
    }

    pub fn native_domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.iter().filter_map(AnyDomain::as_native)
    }

    /// Lists the counters of which each region has its own.
    pub fn regional_counters(&self) -> Vec<CounterId> {
        let rules = self.native_domains().flat_map(Domain::rules);
        let rules = rules.flat_map(|(_, rule)| rule.with_value_rules());
        let (global, regional): (Vec<_>, Vec<_>) =
            rules.partition(|it| it.scope() == Scope::Global);
        let global: HashSet<CounterId> = global.iter().map(|rule| rule.counter).collect();
        regional
            .iter()
            .map(|rule| rule.counter)
            .filter(|id| !global.contains(id))
            .unique()
            .collect()
    }

    pub fn descriptor_domains(&self) -> impl Iterator<Item = &DescriptorDomain> {
        self.domains.iter().filter_map(AnyDomain::as_descriptors)
    }

    /// Gives the page at /rlconfig, which has a line for each rule in envoyproxy/ratelimit's
    /// format.
    pub fn list_descriptor_rules(&self) -> String {
        self.descriptor_domains().map(DescriptorDomain::list_rules).collect()
    }
}

/// Lists all that differs between two policies, in a steady order.
pub fn changes(old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut changes = Vec::new();
    for domain in old.domains.iter().sorted_by_key(|domain| domain.name()) {
        if new.version_of(domain).is_some() {
            continue;
        }
        let mut change = PolicyChange::of_domain(domain.name(), "removed");
        if new.domain(domain.name()).is_some() {
            change = change.losing("it comes back in the other format, where counts start afresh");
        } else {
            change = change.losing("its calls are no longer counted or limited");
        }
        if domain.as_native().is_some() {
            change = change.dropping("all of its tenants, overrides, credits and blocks");
        }
        changes.push(change);
    }
    for domain in new.domains.iter().sorted_by_key(|domain| domain.name()) {
        let old = old.version_of(domain);
        if old.is_none() {
            changes.push(PolicyChange::of_domain(domain.name(), "added"));
        }
        changes.extend(match domain {
            AnyDomain::Native(new) => policy::changes(old.and_then(AnyDomain::as_native), new),
            AnyDomain::Descriptors(new) => {
                new.changes_from(old.and_then(AnyDomain::as_descriptors))
            }
        });
    }
    changes
}

/// The policy that is in force, with the metrics that are laid out for it.
#[derive(Default)]
pub struct ActivePolicy {
    pub policy: Policy,
    /// This is false until the first policy has come.
    pub is_loaded: bool,
    metrics: Vec<DomainMetrics>,
}

impl ActivePolicy {
    pub fn new(policy: Policy) -> Self {
        let metrics = policy.domains.iter().map(|domain| match domain {
            AnyDomain::Native(domain) => DomainMetrics::new(domain),
            AnyDomain::Descriptors(domain) => domain.new_metrics(),
        });
        Self { metrics: metrics.collect(), policy, is_loaded: true }
    }

    /// Gives the metrics of the domain with this number.
    pub fn metrics(&self, domain: usize) -> &DomainMetrics {
        &self.metrics[domain]
    }

    /// Says whether some domain can have tenants, which only Weir's own format has.
    pub fn has_tenants(&self) -> bool {
        self.policy.native_domains().next().is_some()
    }

    /// Says for how long each domain keeps its usage history, or gives None if none can have one.
    pub fn kept_days(&self) -> Option<KeptDays> {
        let domains = self.policy.native_domains();
        let days =
            domains.filter_map(|it| Some((lowercase(&it.name).into(), it.history.as_ref()?.days)));
        self.has_tenants().then(|| days.collect())
    }
}
