//! Reads what one client has used of each of its limits, and resets them, for the admin API.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Attributes, DecideError, Intent, LimitState, Limiter, Subject, ValueUsage, look, planner,
    rules, subject::Standing,
};
use crate::{
    counters::{Counter, MAX_COUNTERS, Op, Plan},
    directory::{Client, PinnedTenant, gives_more},
    limit::Calendar,
    policy::{Domain, Origin, Rule, Scope},
    storage::{Key, StoreError},
    telemetry::DomainMetrics,
};

/// If the store takes longer than this to answer, an account is shown without its usage.
pub(super) const USAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// One client of a domain, as an operator looks it up.
pub struct Account<'a> {
    pub(super) subject: Subject<'a>,
}

/// One limit that applies to a client, with where it is set and what is used of it.
pub struct AccountLimit<'a> {
    pub origin: Origin<'a>,
    pub rule: &'a Rule,
    pub shadow: bool,
    /// This is None if the client alone does not name one counter, or if the store has failed.
    pub state: Option<LimitState<'a>>,
    /// For a limit with `per`, `add_values` puts the usage of each value here, fullest first.
    pub by_value: Vec<ValueUsage<'a>>,
}

impl<'a> Account<'a> {
    /// Looks the client up in the policy and the directory. The `attributes` may give it a tier.
    pub fn new(
        limiter: &Limiter,
        domain: &'a Domain,
        client: Client<'a>,
        (attributes, pinned): (&'a Attributes<'a>, &'a PinnedTenant),
    ) -> Self {
        let directory = limiter.indexes.handle(&domain.name).map(|index| (index, pinned));
        Self { subject: Subject::new(domain, attributes, Some(client), directory) }
    }

    pub fn tier(&self) -> Option<&'a str> {
        self.subject.tier_name()
    }

    pub fn calendar(&self) -> &'a Calendar {
        self.subject.own_calendar()
    }

    /// Says whether the policy's `allow` list has the client. Its calls then meet no limit, and
    /// none of its tier's blocks.
    pub fn is_exempt(&self) -> bool {
        let Subject { domain, client, .. } = self.subject;
        let attributes = Attributes::default();
        let by_policy = Subject::new(domain, &attributes, Some(client), None);
        matches!(by_policy.standing(), Standing::Exempt)
    }

    /// Says whether the client would get more under this rule's name in another tier.
    pub fn has_better_tier(&self, rule: &Rule) -> bool {
        let Subject { domain, tenant, .. } = self.subject;
        let in_tiers = domain.tiers.iter().map(|tier| tier.get(rule.number));
        let mut in_tiers = in_tiers.map(|own| own.or(domain.limits.get(rule.number)));
        tenant.is_none_or(|tenant| tenant.limits.get(rule.number).is_none())
            && in_tiers.any(|other| other.is_none_or(|other| gives_more(other, rule)))
    }

    /// Gives the client's limits with their usage. If the store fails, the limits come without
    /// usage, and the error comes with them.
    pub async fn limits(&self, limiter: &Limiter) -> (Vec<AccountLimit<'a>>, Option<DecideError>) {
        let subject = &self.subject;
        let states = async {
            let planned = planner::plan(subject, &Intent::Usage, &DomainMetrics::silent())?;
            let store = limiter.store.exact();
            let mut states = look(&store, planned, Some(USAGE_TIMEOUT)).await?;
            states.extend(look(&store, planner::plan_pools(subject), Some(USAGE_TIMEOUT)).await?);
            Ok(states)
        };
        let (states, error) = match states.await {
            Ok(states) => (states, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let limits = rules::of_client(subject).into_iter().map(|(origin, rule)| AccountLimit {
            origin,
            rule,
            shadow: subject.is_in_shadow(Some(rule)),
            state: states.iter().find(|state| state.rule.number == rule.number).copied(),
            by_value: Vec::new(),
        });
        (limits.collect(), error)
    }

    /// Says whether a reset of the client clears what it has used under this rule. A shared rule
    /// is cleared only for a network, and only if one counter holds all that the network has used.
    /// A balance is never cleared, since that would give its credits again.
    pub fn can_reset(&self, rule: &Rule) -> bool {
        let sized = rule.shared_by().zip(self.subject.client.network());
        let is_own_network = sized.is_some_and(|(size, network)| size.is_size_of(network));
        let is_own =
            !rule.shared || is_own_network && rule.options.per.len() == 1 && !rule.options.fair;
        is_own && !rule.limit.is_balance()
    }

    /// Gives the rules that a reset of this limit clears, or of all limits if none is named. The
    /// rules of every tier are among them, since the client's calls may bring another tier.
    pub fn resettable(&self, limit: Option<&str>) -> Vec<&'a Rule> {
        let Subject { domain, tenant, client, .. } = self.subject;
        let own_limits = tenant.map(|tenant| &tenant.limits);
        let layers = own_limits.into_iter().chain(&domain.tiers).chain([&domain.limits]);
        let layers = layers.filter(|_| !matches!(client, Client::Network(_)));
        let rules = layers.chain([&domain.shared]).flat_map(|layer| layer.rules());
        let rules = rules.flat_map(Rule::with_value_rules).filter(|rule| self.can_reset(rule));
        let wanted = limit.map(|name| domain.limit_names.find(name));
        let rules = rules.filter(|rule| wanted.is_none_or(|number| number == Some(rule.number)));
        rules.unique_by(|rule| (rule.counter, rule.options.per.is_empty())).collect()
    }

    /// Clears the client's counters under these rules, with those for `per` values and leases.
    pub async fn reset(&self, limiter: &Limiter, rules: &[&Rule]) -> Result<(), StoreError> {
        let own_key = self.subject.client.key(&self.subject.domain.name);
        let mut keys_by_tag = HashMap::<Key, Vec<Key>>::default();
        for rule in rules {
            let mut key = own_key;
            if rule.shared {
                planner::each_key(rule, &self.subject, own_key, |of_network, _| key = of_network);
            }
            let keys = if rule.options.per.is_empty() && !rule.needs_lease() {
                std::slice::from_ref(&key)
            } else {
                match keys_by_tag.entry(key) {
                    Entry::Occupied(found) => found.into_mut(),
                    Entry::Vacant(place) => place.insert(limiter.store.keys_beside(key).await?),
                }
            };
            let clear = |&key: &Key| Counter {
                calendar: self.subject.calendar(rule).clone(),
                is_global: rule.scope() == Scope::Global,
                ..Counter::new(key, rule.counter, rule.limit, Op::Clear, 0)
            };
            for keys in keys.chunks(MAX_COUNTERS) {
                let plan = Plan::applying(keys.iter().map(clear).collect());
                limiter.store.exact().apply(Arc::new(plan), None).await?;
            }
        }
        Ok(())
    }
}
