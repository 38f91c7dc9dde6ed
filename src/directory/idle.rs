//! Finds the overrides and blocks that a change of the policy has left with no effect.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Baseline, Block, NoEffect, OverrideTarget, TIER_PREFIX, TenantIndex};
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
    /// For overrides, this is the target of one that the first subject has.
    pub target: Option<OverrideTarget>,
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
            let applied = Baseline::of_subject(domain, subject, &record).apply(&record.overrides);
            let overrides =
                record.overrides.iter().zip(applied.effects).filter_map(|(it, rule)| {
                    // A tenant that gets less than its own cap stays within it.
                    let why = rule.err().filter(|&why| why != NoEffect::AbovePlan)?;
                    let limit = it.target.limit.clone();
                    Some((IdleException::Override { limit, why }, Some(&it.target)))
                });
            let blocks =
                record.blocks.iter().filter_map(|it| IdleException::of_block(domain, subject, it));
            for (idle, target) in overrides.chain(blocks.map(|idle| (idle, None))) {
                let of_subject = |count| AffectedSubjects {
                    count,
                    first: subject.into(),
                    target: target.cloned(),
                };
                let affected = found.entry(idle).or_insert_with(|| of_subject(0));
                affected.count += 1;
                if subject < &*affected.first {
                    *affected = of_subject(affected.count);
                }
            }
        }
        found
    }
}
