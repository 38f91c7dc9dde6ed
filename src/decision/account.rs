//! One client's limits as support sees them: what is used of each, and how to start afresh.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;

use super::{
    Attributes, DecideError, Intent, LimitState, Limiter, Subject, look, planner, rules,
    subject::Standing,
};
use crate::{
    counters::{Counter, MAX_COUNTERS, Op, Plan},
    directory::{Client, Held, gives_more},
    limit::{Calendar, Kind},
    policy::{Domain, Origin, Rule},
    storage::{Key, StoreError},
    telemetry::DomainMetrics,
};

/// Usage is left out of an account before it keeps support waiting longer.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

pub struct Account<'a> {
    pub(super) subject: Subject<'a>,
}

pub struct AccountLimit<'a> {
    pub origin: Origin<'a>,
    pub rule: &'a Rule,
    pub shadow: bool,
    /// None where the client alone does not name one counter.
    pub state: Option<LimitState<'a>>,
}

impl<'a> Account<'a> {
    /// `attributes` may give a tier.
    pub fn new(
        limiter: &Limiter,
        domain: &'a Domain,
        client: Client<'a>,
        (attributes, held): (&'a Attributes<'a>, &'a Held),
    ) -> Self {
        let index = limiter.indexes.of(&domain.name);
        Self {
            subject: Subject::new(
                domain,
                attributes,
                Some(client),
                index.map(|index| (index, held)),
            ),
        }
    }

    pub fn tier(&self) -> Option<&'a str> {
        self.subject.tier_name()
    }

    pub fn calendar(&self) -> &'a Calendar {
        self.subject.tenant.map_or(&self.subject.domain.calendar, |tenant| &tenant.calendar)
    }

    /// Whether the policy's `allow` list spares all of its calls every limit and its tier's blocks.
    pub fn is_exempt(&self) -> bool {
        let (Subject { domain, client, .. }, attributes) = (&self.subject, Attributes::default());
        let by_policy = Subject::new(domain, &attributes, Some(*client), None);
        matches!(by_policy.standing(), Standing::Exempt)
    }

    /// Whether it would get more under this rule's name in another tier.
    pub fn has_better_tier(&self, rule: &Rule) -> bool {
        let Subject { domain, tenant, .. } = self.subject;
        let in_tiers = domain.tiers.iter().map(|tier| tier.get(rule.number));
        let mut in_tiers = in_tiers.map(|own| own.or(domain.limits.get(rule.number)));
        tenant.is_none_or(|tenant| tenant.limits.get(rule.number).is_none())
            && in_tiers.any(|other| other.is_none_or(|other| gives_more(other, rule)))
    }

    /// Also returns why there is no usage, if the store has failed.
    pub async fn limits(&self, limiter: &Limiter) -> (Vec<AccountLimit<'a>>, Option<DecideError>) {
        let subject = &self.subject;
        let states = async {
            let planned = planner::plan(subject, &Intent::Usage, &DomainMetrics::silent())?;
            let store = limiter.store.exact();
            let mut states = look(&store, planned, Some(PATIENCE)).await?;
            states.extend(look(&store, planner::plan_pools(subject), Some(PATIENCE)).await?);
            Ok(states)
        };
        let (states, error) =
            states.await.map_or_else(|error| (Vec::new(), Some(error)), |it| (it, None));
        let limits = rules::of_client(subject).into_iter().map(|(origin, rule)| AccountLimit {
            origin,
            rule,
            shadow: subject.is_in_shadow(Some(rule)),
            state: states.iter().find(|state| state.rule.number == rule.number).copied(),
        });
        (limits.collect(), error)
    }

    /// Its own rules of this name or of any, in every tier, since its calls may bring another.
    pub fn resettable(&self, limit: Option<&str>) -> Vec<&'a Rule> {
        let Subject { domain, tenant, .. } = self.subject;
        let layers =
            tenant.map(|it| &it.limits).into_iter().chain(&domain.tiers).chain([&domain.limits]);
        let rules = layers.flat_map(|layer| layer.rules());
        let wanted = limit.map(|name| domain.limit_names.find(name));
        let rules = rules.filter(|rule| wanted.is_none_or(|number| number == Some(rule.number)));
        rules.unique_by(|rule| (rule.counter, rule.options.per.is_empty())).collect()
    }

    pub async fn reset(&self, limiter: &Limiter, rules: &[&Rule]) -> Result<(), StoreError> {
        let own = self.subject.client.key(&self.subject.domain.name);
        let has_more_keys =
            |rule: &Rule| !rule.options.per.is_empty() || rule.limit.kind == Kind::Concurrent;
        let all = match rules.iter().any(|rule| has_more_keys(rule)) {
            true => limiter.store.keys_beside(own).await?,
            false => Vec::new(),
        };
        for rule in rules {
            let clear = |&key: &Key| Counter::new(key, rule.counter, rule.limit, Op::Clear, 0);
            let keys = if has_more_keys(rule) { &all } else { std::slice::from_ref(&own) };
            for keys in keys.chunks(MAX_COUNTERS) {
                let plan = Plan::applying(keys.iter().map(clear).collect());
                limiter.store.exact().apply(Arc::new(plan), None).await?;
            }
        }
        Ok(())
    }
}
