//! The overrides and blocks that a change of the policy has left with no effect.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Baseline, Block, NoEffect, TIER_PREFIX, TenantIndex};
use crate::policy::Domain;

/// Exceptions that have no effect for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Idle {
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
pub struct Holders {
    pub count: usize,
    /// The first of them by name.
    pub first: String,
}

impl Idle {
    pub fn cause(&self) -> String {
        match self {
            Self::Override { why, .. } => why.cause().into(),
            Self::Block { what, name } => format!("the policy no longer has the {what} `{name}`"),
        }
    }

    /// None if this block of this subject has an effect.
    pub fn of_block(domain: &Domain, subject: &str, block: &Block) -> Option<Self> {
        let tier = subject.strip_prefix(TIER_PREFIX);
        let tier = tier.filter(|tier| domain.tier_names.find(tier).is_none());
        let endpoint = block.endpoint.as_deref();
        let endpoint = endpoint.filter(|name| domain.endpoints.names.find(name).is_none());
        let (what, name) = tier.map(|it| ("tier", it)).or(endpoint.map(|it| ("endpoint", it)))?;
        Some(Self::Block { what, name: name.into() })
    }
}

impl TenantIndex {
    /// It takes a look at every record that has an exception.
    pub fn idle_exceptions(&self, domain: &Domain) -> BTreeMap<Idle, Holders> {
        let (mut found, now) = (BTreeMap::new(), Timestamp::now());
        for entry in self.unusual() {
            let (subject, record) = (&*entry.subject, entry.record.as_of(now));
            let laid = Baseline::of(domain, entry.tenant_name(), &record).lay(&record.overrides);
            let overrides = record.overrides.iter().zip(laid).filter_map(|(it, rule)| {
                Some(Idle::Override { limit: it.limit.clone(), why: rule.err()? })
            });
            let blocks = record.blocks.iter().filter_map(|it| Idle::of_block(domain, subject, it));
            for idle in overrides.chain(blocks) {
                let holders =
                    found.entry(idle).or_insert(Holders { count: 0, first: subject.into() });
                holders.count += 1;
                if subject < &*holders.first {
                    holders.first = subject.into();
                }
            }
        }
        found
    }
}
