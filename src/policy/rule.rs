//! A limit with its name and the calls that it applies to, and the layers that rules lie in.

use std::{collections::BTreeSet, fmt, sync::Arc};

use itertools::Itertools;

use super::{
    Condition, HeaderFamily, Mistake, NetworkSize, Selector, SizeSource, Statuses, ValueSizes,
    decimal::parse_metered,
};
use crate::limit::{Adapt, CounterId, Kind, Limit, Notation, OnStoreFailure, Period};

/// Refusals that no limit makes are reported under these names, so no limit may have one.
pub const DENIED: &str = "deny";
pub const BLOCKED: &str = "block";
pub const CONFLICTING_IDENTITY: &str = "conflicting-identity";
pub const NO_PRICE: &str = "no-price";

/// A limit as one layer of the policy states it.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: Arc<str>,
    /// The name that its counters are stored under: the first that it had, in lower case.
    pub stored_name: Arc<str>,
    /// The number of its name in the domain's `limit_names`.
    pub number: usize,
    pub limit: Limit,
    pub counter: CounterId,
    /// It is counted across clients.
    pub shared: bool,
    /// An override has switched it off. Its options remain for an override of that override.
    pub unlimited: bool,
    pub options: Options,
    pub source: SizeSource,
    /// These sizes hold for some of its `per` values, in place of its own.
    pub by_value: Option<Arc<ValueSizes>>,
    /// It is one of another rule's sizes by value, and holds for the counters that this picks.
    pub selector: Option<Selector>,
}

/// Which calls a rule applies to, and how they count. It is cheap to clone, since each override
/// starts from a copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The number and name of each endpoint that the rule is for. With none, it is for all.
    pub endpoints: Arc<[(usize, Arc<str>)]>,
    pub matches: Arc<[Condition]>,
    pub excepts: Arc<[Condition]>,
    /// The attributes whose values each get a counter. The names are in lower case, and sorted.
    pub per: Arc<[Box<str>]>,
    /// The sizes that the policy lists under `where`. Those in force are the rule's `by_value`.
    pub value_sizes: Option<Arc<ValueSizes>>,
    pub message: Option<Arc<str>>,
    /// The headers that tell the end client of this limit. With None, the domain's setting holds.
    pub headers: Option<Arc<[HeaderFamily]>>,
    /// What a request to an endpoint counts for, sorted by the endpoint's number.
    pub costs: Arc<[Factor]>,
    /// The name of what is counted, in lower case. With None, requests are counted.
    pub meter: Option<Arc<str>>,
    /// How the amounts of that meter are written.
    pub notation: Notation,
    /// The limit refuses nothing, and what goes over it is overage.
    pub soft: bool,
    /// Only responses with these statuses count. With None, every request does.
    pub statuses: Option<Statuses>,
    /// How long each of a client's offences in turn keeps it out.
    pub cooldowns: Arc<[Period]>,
    /// A webhook is sent at each of these percentages of the size, which are in rising order.
    pub notify: Arc<[u16]>,
    pub fair: bool,
    /// The shares of a fair pool that a client of a tier gets, sorted by the tier's number.
    pub weights: Arc<[Factor]>,
    /// Each class of a pool has the calls that meet its condition, highest first. All other calls
    /// are a last class.
    pub priority: Arc<[Condition]>,
    pub adapt: Option<Adapt>,
    /// With None, the kind of limit says, as [`Rule::scope`] describes.
    pub scope: Option<Scope>,
    pub shadow: Shadow,
    /// With None, the domain's setting holds.
    pub on_store_failure: Option<OnStoreFailure>,
}

impl Options {
    /// Reads an amount of what is counted, such as `10k` or `$12.50`.
    pub fn parse_amount(&self, text: &str) -> Result<u64, Mistake> {
        parse_metered(text, self.meter.as_deref().unwrap_or_default(), &self.notation)
    }

    /// Gives the names that `match`, `except`, `priority` and `per` have.
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        let conditions = self.matches.iter().chain(&*self.excepts).chain(self.priority.first());
        let conditions = conditions.map(|it| &it.attribute);
        conditions.chain(&*self.per).map(|name| &**name)
    }

    /// Gives the size of the networks that `per` counts by, if it does.
    pub fn network_size(&self) -> Option<NetworkSize> {
        self.per.iter().find_map(|name| NetworkSize::of(name))
    }

    /// Says whether the end client is told nothing of the limit's size and usage.
    pub fn is_hidden(&self) -> bool {
        self.headers.as_ref().is_some_and(|families| families.is_empty())
    }
}

/// Whether all regions share a limit, or each has one of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Global,
    Region,
}

/// The cost of one endpoint, or the weight of one tier.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub number: usize,
    pub name: Arc<str>,
    pub factor: u64,
}

/// Whether refusals are only reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shadow {
    /// With None, the setting of the tenant or the domain holds.
    pub on: Option<bool>,
    /// These tenants are refused all the same.
    pub enforce_for: Option<Arc<BTreeSet<Box<str>>>>,
}

impl Shadow {
    /// Says whether this tenant's calls are in shadow, or gives None if this setting does not say.
    pub fn covers(&self, tenant: Option<&str>) -> Option<bool> {
        let is_enforced = self
            .enforce_for
            .as_ref()
            .zip(tenant)
            .is_some_and(|(enforced, tenant)| enforced.contains(tenant));
        self.on.map(|on| on && !is_enforced)
    }
}

impl fmt::Display for Shadow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.on, &self.enforce_for) {
            (Some(true), Some(enforced)) => {
                write!(f, "in shadow except for {}", enforced.iter().join(" and "))
            }
            (Some(true), None) => f.write_str("in shadow"),
            _ => f.write_str("enforced"),
        }
    }
}

impl Rule {
    /// Writes an amount of what the rule counts, as in `60` or `$12.50`.
    pub fn show(&self, amount: u64) -> String {
        self.options.notation.show(amount)
    }

    /// Words the rule's kind and size, without its options.
    pub fn describe_limit(&self) -> String {
        self.limit.describe(self.options.meter.as_deref(), &self.options.notation)
    }

    /// Gives the percentages of the size at which a webhook is sent.
    pub fn thresholds(&self) -> &[u16] {
        if self.limit.is_balance() { &[100] } else { &self.options.notify }
    }

    /// Pools, paces and leases mostly protect a backend, so by default each region has its own.
    pub fn scope(&self) -> Scope {
        let is_regional =
            self.shared || matches!(self.limit.kind, Kind::Pace { .. } | Kind::Concurrent);
        self.options.scope.unwrap_or(if is_regional { Scope::Region } else { Scope::Global })
    }

    /// Says whether a request needs a lease under this rule, and is to release it when it ends.
    pub fn needs_lease(&self) -> bool {
        let Options { statuses, adapt, .. } = &self.options;
        self.limit.kind == Kind::Concurrent || statuses.is_some() || adapt.is_some()
    }

    /// Gives the size of the networks whose clients are all counted together, if the rule has such.
    pub fn shared_by(&self) -> Option<NetworkSize> {
        self.options.network_size().filter(|_| self.shared)
    }

    /// Words the rule's statuses, its endpoints and these of its conditions, as clauses that each
    /// begin with a comma.
    pub fn describe_scope<'a>(
        &self,
        mut matches: impl Iterator<Item = &'a Condition>,
        mut excepts: impl Iterator<Item = &'a Condition>,
    ) -> String {
        let clauses = [
            ("counting only status", self.options.statuses.iter().join("")),
            ("on", self.options.endpoints.iter().map(|(_, name)| name).join(" or ")),
            ("when", matches.join(" and ")),
            ("except when", excepts.join(" and ")),
        ];
        let clauses = clauses.iter().filter(|(_, list)| !list.is_empty());
        clauses.map(|(word, list)| format!(", {word} {list}")).collect()
    }

    /// Words the values that the rule is for, or else the sizes that the policy gives some values.
    fn describe_values(&self) -> String {
        if let Some(selector) = &self.selector {
            return format!(" where {selector}");
        }
        let written = self.with_value_rules().filter(|rule| rule.source == SizeSource::Policy);
        let mut sizes = written.filter_map(|rule| {
            Some(format!("{} where {}", rule.short_form(), rule.selector.as_ref()?))
        });
        match sizes.join(", or else ") {
            none if none.is_empty() => none,
            sizes => format!(" (but {sizes})"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unlimited {
            return write!(f, "unlimited{}", self.describe_values());
        }
        let Options {
            endpoints: _,
            statuses: _,
            matches,
            excepts,
            per,
            value_sizes: _,
            costs,
            meter: _,
            notation: _,
            soft,
            cooldowns,
            notify,
            fair,
            weights,
            priority,
            adapt,
            scope,
            shadow,
            on_store_failure,
            headers,
            message: _,
        } = &self.options;
        f.write_str(&self.describe_limit())?;
        if !per.is_empty() {
            let words = |name: &str| NetworkSize::of(name).map_or(name.into(), |it| it.to_string());
            write!(f, " for each {}", per.iter().map(|name| words(name)).format(" and "))?;
        }
        f.write_str(&self.describe_values())?;
        if self.shared {
            f.write_str(if *fair {
                ", shared fairly by all clients"
            } else {
                ", across all clients"
            })?;
        }
        f.write_str(&self.describe_scope(matches.iter(), excepts.iter()))?;
        if !costs.is_empty() {
            let costs = costs.iter().map(|cost| format!("{} counts {}", cost.name, cost.factor));
            write!(f, ", where {}", costs.format(" and "))?;
        }
        if !weights.is_empty() {
            let shares = weights.iter().map(|Factor { name, factor, .. }| {
                format!("{name} gets {factor} share{}", if *factor == 1 { "" } else { "s" })
            });
            write!(f, ", where a client of {}", shares.format(" and one of "))?;
        }
        if !priority.is_empty() {
            write!(f, ", serving first where {}", priority.iter().format(", then where "))?;
        }
        adapt.iter().try_for_each(|adapt| write!(f, ", {adapt}"))?;
        f.write_str(match scope {
            None => "",
            Some(Scope::Global) => ", over all regions",
            Some(Scope::Region) => ", in each region",
        })?;
        if *soft {
            f.write_str(", beyond which calls pass as overage")?;
        }
        if !cooldowns.is_empty() {
            let lengths = cooldowns.iter().map(|length| length.with_count());
            write!(f, ", with a cooldown of {}", lengths.format(", then "))?;
        }
        if !notify.is_empty() {
            write!(f, ", notifying at {}%", notify.iter().format("% and "))?;
        }
        match headers.as_deref() {
            None => {}
            Some([]) => f.write_str(", hidden from clients")?,
            Some(families) => {
                let names = families.iter().map(|family| family.name());
                write!(f, ", shown in the {} headers", names.format(" and "))?;
            }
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
    /// The rules are sorted by number.
    rules: Box<[Rule]>,
    /// A sorted list of pairs: an endpoint, or None for all of them, and the index of a rule on it.
    by_endpoint: Box<[(Option<usize>, usize)]>,
}

impl Layer {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_unstable_by_key(|rule| rule.number);
        let mut by_endpoint = Vec::new();
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.is_off()) {
            let endpoints = &rule.options.endpoints;
            by_endpoint.extend(endpoints.iter().map(|&(endpoint, _)| (Some(endpoint), index)));
            by_endpoint.extend(endpoints.is_empty().then_some((None, index)));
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

    /// Gives this layer's rule for the limit with this number.
    pub fn get(&self, number: usize) -> Option<&Rule> {
        let index = self.rules.binary_search_by_key(&number, |rule| rule.number).ok()?;
        Some(&self.rules[index])
    }

    /// Gives the rules in force that name this endpoint, or with None those that name none.
    pub fn on(&self, endpoint: Option<usize>) -> impl Iterator<Item = &Rule> {
        let first = self.by_endpoint.partition_point(|&(other, _)| other < endpoint);
        let indexes =
            self.by_endpoint[first..].iter().take_while(move |&&(other, _)| other == endpoint);
        indexes.map(|&(_, index)| &self.rules[index])
    }
}
