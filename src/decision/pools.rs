//! Reads how large and how full each pool is, for the metrics and the console.

use super::{
    Attributes, LimitState, Limiter, Subject,
    account::USAGE_TIMEOUT,
    look,
    planner::{self, Planned},
};
use crate::{
    directory::{Client, PinnedTenant},
    policy::{Domain, Rule},
    storage::StoreError,
};

/// A shared limit with any override in place, and its state if it has one counter for all calls.
pub struct PoolState<'a> {
    pub rule: &'a Rule,
    pub state: Option<LimitState<'a>>,
}

impl Limiter {
    /// Reads those of the domain's shared limits that are wanted.
    pub async fn pools<'a>(
        &self,
        domain: &'a Domain,
        (attributes, pinned): (&'a Attributes<'a>, &'a PinnedTenant),
        is_wanted: impl Fn(&Rule) -> bool,
    ) -> Result<Vec<PoolState<'a>>, StoreError> {
        let directory = self.indexes.handle(&domain.name).map(|index| (index, pinned));
        let subject = Subject::new(domain, attributes, Some(Client::Anonymous), directory);
        let in_force = |rule: &'a Rule| {
            subject.resized_pools.and_then(|layer| layer.get(rule.number)).unwrap_or(rule)
        };
        let rules: Vec<&Rule> =
            domain.shared.rules().iter().map(in_force).filter(|rule| is_wanted(rule)).collect();
        let (mut planned, client_key) = (Planned::default(), subject.client.key(&domain.name));
        for &rule in rules.iter().filter(|rule| rule.options.per.is_empty() && !rule.unlimited) {
            planned.look_at(rule, &subject, planner::key_of(rule, &subject, client_key, &[]));
        }
        let states = look(&self.store.exact(), planned, Some(USAGE_TIMEOUT)).await?;
        let state_of =
            |rule: &Rule| states.iter().find(|it| it.rule.number == rule.number).copied();
        Ok(rules.into_iter().map(|rule| PoolState { rule, state: state_of(rule) }).collect())
    }
}
