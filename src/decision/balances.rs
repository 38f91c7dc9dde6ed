//! Reads what tenants have left of their balances.

use itertools::Itertools;

use super::{Limiter, account::USAGE_TIMEOUT, look, planner::Planned};
use crate::{
    counters::{Counter, Op},
    directory::{Client, IndexEntry},
    policy::{Domain, Rule},
    storage::StoreError,
};

/// One tenant's credits under one rule, less what it has used.
pub struct BalanceLeft<'a> {
    pub tenant: &'a str,
    pub rule: &'a Rule,
    /// It is negative if the balance is overdrawn.
    pub amount: i64,
}

impl Limiter {
    /// Reads each balance that these entries have credits for, whatever their tenants' tiers.
    pub async fn balances_left<'a>(
        &self,
        domain: &'a Domain,
        entries: &[&'a IndexEntry],
    ) -> Result<Vec<BalanceLeft<'a>>, StoreError> {
        let credited = entries.iter().flat_map(|entry| {
            entry.record.balances.iter().filter_map(|balance| {
                let rule = domain.balances.iter().find(|rule| balance.is_for(domain, rule))?;
                Some(BalanceLeft { tenant: entry.tenant_name(), rule, amount: balance.credited })
            })
        });
        let mut balances = credited.collect_vec();
        let looks = balances.iter().map(|&BalanceLeft { tenant, rule, .. }| {
            let key = Client::Tenant(tenant).key(&domain.name);
            (Counter::new(key, rule.counter, rule.limit, Op::Check, 0), rule)
        });
        let (counters, rules) = looks.unzip();
        let planned = Planned { counters, rules };
        let states = look(&self.store.exact(), planned, Some(USAGE_TIMEOUT)).await?;
        for (balance, state) in balances.iter_mut().zip(states) {
            balance.amount -= state.reading.used as i64;
        }
        Ok(balances)
    }
}
