//! A limit with its name and the calls that it applies to, and the layers that rules lie in.

use std::{collections::BTreeSet, fmt, sync::Arc};

use itertools::Itertools;

use super::Condition;
use crate::limit::{CounterId, Limit, OnStoreFailure, Period};

/// Refusals that no limit makes are reported under these names, so no limit may have one.
pub const DENIED: &str = "deny";
pub const BLOCKED: &str = "block";
pub const CONFLICTING_IDENTITY: &str = "conflicting-identity";

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: Arc<str>,
    /// The name that its counters are stored under: the first that it had, in lower case.
    pub stored_name: Arc<str>,
    /// Its place in the domain's `limit_names`.
    pub number: usize,
    pub limit: Limit,
    pub counter: CounterId,
    /// Counted across clients.
    pub shared: bool,
    /// An override has switched it off. Its options remain for an override of that override.
    pub unlimited: bool,
    pub options: Options,
}

/// Cheap to clone, since each override starts from a copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Numbers and names. Empty for all endpoints.
    pub endpoints: Arc<[(usize, Arc<str>)]>,
    pub matches: Arc<[Condition]>,
    pub excepts: Arc<[Condition]>,
    /// Attribute names in lower case, sorted.
    pub per: Arc<[Box<str>]>,
    pub message: Option<Arc<str>>,
    /// By endpoint.
    pub costs: Arc<[Factor]>,
    /// In lower case. None for requests.
    pub meter: Option<Arc<str>>,
    pub cooldown: Option<Period>,
    pub fair: bool,
    /// By tier.
    pub weights: Arc<[Factor]>,
    pub shadow: Shadow,
    /// None leaves it to the policy.
    pub on_store_failure: Option<OnStoreFailure>,
}

/// The number that goes with one endpoint or tier.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub number: usize,
    pub name: Arc<str>,
    pub factor: u64,
}

/// Whether refusals are only reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shadow {
    /// None leaves it to the policy.
    pub on: Option<bool>,
    pub enforce_for: Option<Arc<BTreeSet<Box<str>>>>,
}

impl Shadow {
    pub fn covers(&self, tenant: Option<&str>) -> Option<bool> {
        let is_pilot = self
            .enforce_for
            .as_ref()
            .zip(tenant)
            .is_some_and(|(pilots, tenant)| pilots.contains(tenant));
        self.on.map(|on| on && !is_pilot)
    }
}

impl fmt::Display for Shadow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.on, &self.enforce_for) {
            (Some(true), Some(pilots)) => {
                write!(f, "in shadow except for {}", pilots.iter().join(" and "))
            }
            (Some(true), None) => f.write_str("in shadow"),
            _ => f.write_str("enforced"),
        }
    }
}

impl Rule {
    /// Its endpoints and these of its conditions, as clauses that each begin with a comma.
    pub fn describe_scope<'a>(
        &self,
        mut matches: impl Iterator<Item = &'a Condition>,
        mut excepts: impl Iterator<Item = &'a Condition>,
    ) -> String {
        let clauses = [
            ("on", self.options.endpoints.iter().map(|(_, name)| name).join(" or ")),
            ("when", matches.join(" and ")),
            ("except when", excepts.join(" and ")),
        ];
        let clauses = clauses.iter().filter(|(_, list)| !list.is_empty());
        clauses.map(|(word, list)| format!(", {word} {list}")).collect()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unlimited {
            return f.write_str("unlimited");
        }
        let Options {
            endpoints: _,
            matches,
            excepts,
            per,
            costs,
            meter,
            cooldown,
            fair,
            weights,
            shadow,
            on_store_failure,
            message: _,
        } = &self.options;
        f.write_str(&self.limit.describe(meter.as_deref()))?;
        if !per.is_empty() {
            write!(f, " for each {}", per.join(" and "))?;
        }
        if self.shared {
            f.write_str(if *fair {
                ", shared fairly by all clients"
            } else {
                ", across all clients"
            })?;
        }
        f.write_str(&self.describe_scope(matches.iter(), excepts.iter()))?;
        if !costs.is_empty() {
            let costs = costs.iter().map(|it| format!("{} counts {}", it.name, it.factor));
            write!(f, ", where {}", costs.format(" and "))?;
        }
        if !weights.is_empty() {
            let shares = weights.iter().map(|Factor { name, factor, .. }| {
                format!("{name} gets {factor} share{}", if *factor == 1 { "" } else { "s" })
            });
            write!(f, ", where a client of {}", shares.format(" and one of "))?;
        }
        if let Some(cooldown) = cooldown {
            write!(f, ", with a cooldown of {}", cooldown.with_count())?;
        }
        if shadow.on.is_some() {
            write!(f, ", {shadow}")?;
        }
        f.write_str(match on_store_failure {
            None => "",
            Some(OnStoreFailure::Local) => ", kept by each replica while the store is away",
            Some(OnStoreFailure::Allow) => ", lifted while the store is away",
            Some(OnStoreFailure::Deny) => ", refusing all while the store is away",
        })
    }
}

/// The rules written in one place: under `limits`, `shared`, a tier or a tenant. A layer holds
/// none of those beneath it, so a policy takes no more room than its text.
#[derive(Debug, Default)]
pub struct Layer {
    /// Sorted by number.
    rules: Box<[Rule]>,
    /// An endpoint, or None for all of them, and the place of a rule on it. Sorted.
    by_endpoint: Box<[(Option<usize>, usize)]>,
}

impl Layer {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_unstable_by_key(|rule| rule.number);
        let mut by_endpoint = Vec::new();
        for (place, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.unlimited) {
            let endpoints = &rule.options.endpoints;
            by_endpoint.extend(endpoints.iter().map(|&(endpoint, _)| (Some(endpoint), place)));
            by_endpoint.extend(endpoints.is_empty().then_some((None, place)));
        }
        by_endpoint.sort_unstable();
        Self { rules: rules.into(), by_endpoint: by_endpoint.into() }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The caller must leave each rule's number and endpoints as they are.
    pub(super) fn rules_mut(&mut self) -> &mut [Rule] {
        &mut self.rules
    }

    pub fn get(&self, number: usize) -> Option<&Rule> {
        let place = self.rules.binary_search_by_key(&number, |rule| rule.number).ok()?;
        Some(&self.rules[place])
    }

    /// The rules in force on this endpoint by name, or with None those in force on all.
    pub fn on(&self, endpoint: Option<usize>) -> impl Iterator<Item = &Rule> {
        let first = self.by_endpoint.partition_point(|&(other, _)| other < endpoint);
        let places =
            self.by_endpoint[first..].iter().take_while(move |&&(other, _)| other == endpoint);
        places.map(|&(_, place)| &self.rules[place])
    }
}
