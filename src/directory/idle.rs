//! Finds the overrides and blocks that a change of the policy has left with no effect.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Baseline, Block, NoEffect, TIER_PREFIX, TenantIndex};
use crate::policy::Domain;

/// Exceptions that have no effect for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdleException {
    Override {
        limit: String,
        why: NoEffect,
    },
    /// Blocks of a tier or on an endpoint, as `what` says, that the policy no longer has.
    Block {
        what: &'static str,
        name: String,
    },
}

/// The subjects that have such an exception.
pub struct AffectedSubjects {
    pub count: usize,
    /// This is the first of them by name.
    pub first: String,
}

impl IdleException {
    pub fn cause(&self) -> String {
        match self {
            Self::Override { why, .. } => why.cause().into(),
            Self::Block { what, name } => format!("the policy no longer has the {what} `{name}`"),
        }
    }

    /// Says why a subject's block has no effect, or gives None if it has one.
    pub fn of_block(domain: &Domain, subject: &str, block: &Block) -> Option<Self> {
        let tier = subject.strip_prefix(TIER_PREFIX);
        let tier = tier.filter(|tier| domain.tier_names.find(tier).is_none());
        let endpoint = block.endpoint.as_deref();
        let endpoint = endpoint.filter(|name| domain.endpoints.names.find(name).is_none());
        let what = if tier.is_some() { "tier" } else { "endpoint" };
        Some(Self::Block { what, name: tier.or(endpoint)?.into() })
    }
}

impl TenantIndex {
    /// Lists the tiers that tenants have and the policy lacks, each with its number of tenants.
    pub fn lost_tiers(&self, domain: &Domain) -> Vec<(Box<str>, usize)> {
        let tiers = self.tenants_by_tier().into_iter();
        tiers.filter(|(tier, _)| domain.tier_names.find(tier).is_none()).sorted().collect()
    }

    /// Groups the exceptions that have no effect. It looks at every record that has an exception.
    pub fn idle_exceptions(&self, domain: &Domain) -> BTreeMap<IdleException, AffectedSubjects> {
        let mut found = BTreeMap::new();
        let now = Timestamp::now();
        for entry in self.exceptions_and_removals() {
            let subject = &*entry.subject;
            let record = entry.record.as_of(now);
            let applied = Baseline::of(domain, entry.tenant_name(), &record)
                .apply_in_order(&record.overrides);
            let overrides = record.overrides.iter().zip(applied).filter_map(|(it, rule)| {
                Some(IdleException::Override { limit: it.limit.clone(), why: rule.err()? })
            });
            let blocks =
                record.blocks.iter().filter_map(|it| IdleException::of_block(domain, subject, it));
            for idle in overrides.chain(blocks) {
                let affected = found
                    .entry(idle)
                    .or_insert(AffectedSubjects { count: 0, first: subject.into() });
                affected.count += 1;
                if subject < &*affected.first {
                    affected.first = subject.into();
                }
            }
        }
        found
    }
}
