//! Sums up a policy in a few digits, by which replicas compare their policies and their reloads.

use std::fmt::Arguments;

use crate::{
    compat::{AnyDomain, Policy},
    policy::{Inventory, KeyHash},
};

/// Gives a text that differs between policies that answer differently. Comments and the names of
/// files do not change it.
pub fn fingerprint(policy: &Policy) -> String {
    format!("{:08x}", policy.domains().iter().map(domain_hash).fold(0, u64::wrapping_add) >> 32)
}

pub fn domain_hash(domain: &AnyDomain) -> u64 {
    let mut sum = 0_u64;
    // A sum does not depend on the order in which maps give their items.
    let mut add = |fact: Arguments<'_>| {
        let fact = format!("{} {fact}", domain.name());
        sum = sum.wrapping_add(KeyHash::of(fact.as_bytes()).start());
    };
    let Inventory { facts, orders } = match domain {
        AnyDomain::Native(domain) => {
            for (origin, rule) in domain.rules() {
                add(format_args!("{origin} {} {rule} {:?}", rule.name, rule.options.message));
            }
            Inventory::of(domain)
        }
        AnyDomain::Descriptors(domain) => {
            domain.rules().for_each(|rule| add(format_args!("{} {rule}", rule.name)));
            domain.inventory()
        }
    };
    facts.iter().for_each(|(topic, words)| add(format_args!("{topic} {words}")));
    add(format_args!("{orders:?}"));
    sum
}
