//! Sums up a policy in a few digits, by which replicas compare their policies, and a reload tells
//! which parts it has changed.

use std::fmt::Arguments;

use crate::{
    compat::{AnyDomain, Policy},
    policy::{AccessList, Domain, KeyHash},
};

/// Hands each fact of one part of a domain to a function.
type EachFact = fn(&Domain, &mut dyn FnMut(Arguments<'_>));

const PARTS: [(&str, EachFact); 7] = [
    (PartHashes::LIMITS, each_fact),
    ("endpoints", each_endpoint),
    ("tenants", each_tenant),
    ("API keys", |domain, add| {
        domain.keys.iter().for_each(|(hash, key)| add(format_args!("{hash} {key:?}")));
    }),
    ("allow list", |domain, add| each_listed(domain, &domain.allow, add)),
    ("deny list", |domain, add| each_listed(domain, &domain.deny, add)),
    ("messages and headers", each_wording),
];

/// Gives a text that differs between policies that answer differently. Comments and the names of
/// files do not change it.
pub fn fingerprint(policy: &Policy) -> String {
    let sums = policy.domains().iter().map(|domain| PartHashes::of(domain).sum());
    format!("{:08x}", sums.fold(0, u64::wrapping_add) >> 32)
}

/// A hash of each part of one domain. The default stands for a domain that does not exist.
#[derive(Default, PartialEq, Eq)]
pub struct PartHashes([u64; PARTS.len()]);

impl PartHashes {
    pub const LIMITS: &str = "limits or settings";

    pub fn of(domain: &AnyDomain) -> Self {
        Self(PARTS.map(|(part, each_fact)| {
            let mut sum = 0_u64;
            // A sum does not depend on the order in which maps give their items.
            let mut add = |fact: Arguments<'_>| {
                let fact = format!("{} {part} {fact}", domain.name());
                sum = sum.wrapping_add(KeyHash::of(fact.as_bytes()).start());
            };
            match domain {
                AnyDomain::Native(domain) => each_fact(domain, &mut add),
                AnyDomain::Descriptors(domain) if part == Self::LIMITS => {
                    add(format_args!("descriptors"));
                    domain.rules().for_each(|rule| add(format_args!("{} {rule}", rule.name)));
                }
                AnyDomain::Descriptors(_) => {}
            }
            sum
        }))
    }

    pub fn sum(&self) -> u64 {
        self.0.into_iter().fold(0, u64::wrapping_add)
    }

    /// Names the parts that differ.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> {
        let places = (0..PARTS.len()).filter(|&place| self.0[place] != other.0[place]);
        places.map(|place| PARTS[place].0)
    }
}

/// Hands the domain's limits, and the settings that bear on decisions, to `add`.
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
    domain.rules().for_each(|(origin, rule)| add(format_args!("{origin} {} {rule}", rule.name)));
}

fn each_endpoint(domain: &Domain, add: &mut dyn FnMut(Arguments<'_>)) {
    domain.endpoints.names.iter().for_each(|name| add(format_args!("{name}")));
    for (endpoint, pattern) in &domain.endpoints.patterns {
        add(format_args!("{} {pattern}", domain.endpoints.names.get(*endpoint)));
    }
}

fn each_tenant(domain: &Domain, add: &mut dyn FnMut(Arguments<'_>)) {
    for it in domain.tenants.values() {
        let tier = it.tier.map(|tier| domain.tier_names.get(tier));
        add(format_args!("{} {tier:?} {} {:?}", it.name, it.calendar, it.shadow));
    }
}

fn each_listed(domain: &Domain, list: &AccessList, add: &mut dyn FnMut(Arguments<'_>)) {
    let AccessList { addresses, tenants, endpoints } = list;
    add(format_args!("{addresses:?}"));
    tenants.iter().for_each(|tenant| add(format_args!("tenant {tenant}")));
    let endpoints = endpoints.iter().map(|&it| domain.endpoints.names.get(it));
    endpoints.for_each(|endpoint| add(format_args!("endpoint {endpoint}")));
}

fn each_wording(domain: &Domain, add: &mut dyn FnMut(Arguments<'_>)) {
    add(format_args!("{:?} {:?}", domain.help, domain.headers));
    for (origin, rule) in domain.rules() {
        rule.options.message.iter().for_each(|it| add(format_args!("{origin} {} {it}", rule.name)));
    }
}
