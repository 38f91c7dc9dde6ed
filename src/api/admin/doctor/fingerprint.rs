//! Sums up a policy in a few digits, by which replicas compare their policies.

use std::fmt::Arguments;

use crate::{
    compat::{AnyDomain, Policy},
    policy::{AccessList, Domain, KeyHash},
};

/// Gives a text that differs between policies that decide differently. Comments and the names of
/// files do not change it.
pub fn fingerprint(policy: &Policy) -> String {
    let mut sum = 0_u64;
    for domain in policy.domains() {
        // A sum does not depend on the order in which maps give their items.
        let mut add = |fact: Arguments<'_>| {
            let fact = format!("{} {fact}", domain.name());
            sum = sum.wrapping_add(KeyHash::of(fact.as_bytes()).start());
        };
        match domain {
            AnyDomain::Native(domain) => each_fact(domain, &mut add),
            AnyDomain::Descriptors(domain) => {
                add(format_args!("descriptors"));
                domain.rules().for_each(|rule| add(format_args!("{} {rule}", rule.name)));
            }
        }
    }
    format!("{:08x}", sum >> 32)
}

/// Hands each part of the domain that bears on decisions to `add`.
fn each_fact(domain: &Domain, add: &mut dyn FnMut(Arguments<'_>)) {
    let tier = |tier: Option<usize>| tier.map(|tier| domain.tier_names.get(tier));
    let Domain { calendar, shadow, on_store_failure, unknown_keys_are_clients, .. } = domain;
    add(format_args!("{calendar} {shadow} {on_store_failure:?} {unknown_keys_are_clients}"));
    add(format_args!("default {:?}", tier(domain.default_tier)));
    domain.forward_auth.describe().iter().for_each(|headers| add(format_args!("{headers}")));
    domain.history.iter().for_each(|history| add(format_args!("history {history}")));
    for meter in &domain.meters {
        let prices = meter.sentences().collect::<Vec<_>>();
        add(format_args!("meter {} {:?} {prices:?}", meter.name, meter.notation));
    }
    domain.tier_names.iter().for_each(|name| add(format_args!("tier {name}")));
    domain.endpoints.names.iter().for_each(|name| add(format_args!("endpoint {name}")));
    for (endpoint, pattern) in &domain.endpoints.patterns {
        add(format_args!("endpoint {} {pattern}", domain.endpoints.names.get(*endpoint)));
    }
    domain.rules().for_each(|(origin, rule)| add(format_args!("{origin} {} {rule}", rule.name)));
    for it in domain.tenants.values() {
        add(format_args!("tenant {} {:?} {} {:?}", it.name, tier(it.tier), it.calendar, it.shadow));
    }
    domain.keys.iter().for_each(|(hash, key)| add(format_args!("{hash} {key:?}")));
    for (name, list) in [("allow", &domain.allow), ("deny", &domain.deny)] {
        let AccessList { addresses, tenants, endpoints } = list;
        add(format_args!("{name} {addresses:?}"));
        tenants.iter().for_each(|tenant| add(format_args!("{name} tenant {tenant}")));
        let endpoints = endpoints.iter().map(|&it| domain.endpoints.names.get(it));
        endpoints.for_each(|endpoint| add(format_args!("{name} endpoint {endpoint}")));
    }
}
