//! Works out whether clients keep their usage and their overrides when their limits change.

use itertools::Itertools;

use super::PolicyChange;
use crate::policy::{Domain, KeyHash, Origin, Rule, Tenant};

/// A tenant, or any client of a tier, in one version of a domain.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    domain: &'a Domain,
    tenant: Option<&'a Tenant>,
    tier: Option<usize>,
}

impl<'a> Holder<'a> {
    pub fn by_default(domain: &'a Domain) -> Self {
        Self { domain, tenant: None, tier: domain.default_tier }
    }

    /// Where the domain has no such tier, its clients get the default one.
    pub fn of_tier(domain: &'a Domain, name: &str) -> Self {
        Self { domain, tenant: None, tier: domain.tier_names.find(name).or(domain.default_tier) }
    }

    pub fn of_tenant(domain: &'a Domain, name: &str) -> Self {
        let tenant = domain.tenants.get(name);
        Self { domain, tenant, tier: tenant.map_or(domain.default_tier, |tenant| tenant.tier) }
    }

    /// Gives the old and the new version of each holder that the limits at `origin` are for.
    pub fn all_at(origin: Origin<'_>, versions @ [_, new]: [&'a Domain; 2]) -> Vec<[Self; 2]> {
        let of_tier = |name| versions.map(|it| Self::of_tier(it, name));
        match origin {
            Origin::Tenant(name) => vec![versions.map(|it| Self::of_tenant(it, name))],
            Origin::Tier(name) => vec![of_tier(name)],
            _ if new.tiers.is_empty() => vec![versions.map(Self::by_default)],
            Origin::Limits | Origin::Shared => new.tier_names.iter().map(of_tier).collect(),
        }
    }

    fn rule(self, limit: &str) -> Option<&'a Rule> {
        self.domain.rule_for(self.tenant, self.tier, limit).map(|(_, rule)| rule)
    }

    fn tier_name(self) -> Option<&'a str> {
        self.tier.map(|tier| &**self.domain.tier_names.get(tier))
    }
}

/// Says whether two rules of one limit keep their counts in different places.
pub fn count_apart(old: &Rule, new: &Rule) -> bool {
    let counter = |rule: &Rule| (rule.counter, rule.shared, rule.options.per.clone());
    !old.unlimited && !new.unlimited && counter(old) != counter(new)
}

pub fn starts_afresh([old, new]: [Holder<'_>; 2], limit: &str) -> bool {
    old.rule(limit).zip(new.rule(limit)).is_some_and(|(old, new)| count_apart(old, new))
}

/// Says whether an override or a credit that suited the old limit finds no limit now, or one that it
/// does not suit.
pub fn drops_overrides([old, new]: [Holder<'_>; 2], limit: &str) -> bool {
    old.rule(limit).is_some_and(|old| {
        new.rule(&old.name).is_none_or(|new| {
            let size = Rule { unlimited: false, ..old.clone() }.short_form();
            old.shared != new.shared || old.counter != new.counter && new.resized(&size).is_err()
        })
    })
}

/// Names what a tenant may have been given under this rule at run time.
pub fn describe_dropped(rule: &Rule) -> String {
    let what = if rule.limit.is_balance() { "any credits to" } else { "any override of" };
    format!("{what} {}", rule.name)
}

/// Gives the attributes by which some limit of the domain counts.
fn per_attributes(domain: &Domain) -> impl Iterator<Item = &str> {
    domain.rules().flat_map(|(_, rule)| rule.options.per.iter().map(|name| &**name))
}

/// Finds an attribute that a limit counts by, and that only one version takes from a path.
pub fn changed_capture<'a>(old: &'a Domain, new: &'a Domain) -> Option<&'a str> {
    let mut in_both = per_attributes(new).filter(|name| per_attributes(old).contains(name));
    in_both.find(|name| old.endpoints.captures(name) != new.endpoints.captures(name))
}

/// Adds what it does if both versions have a key, but its calls now go on other counters.
pub fn of_key(change: PolicyChange, hash: KeyHash, old: &Domain, new: &Domain) -> PolicyChange {
    let Some((was, is)) = old.keys.get(&hash).zip(new.keys.get(&hash)) else { return change };
    if was.tenant != is.tenant {
        let tenant = &was.tenant;
        return change.losing(format_args!(
            "its calls no longer get {tenant}'s usage, credits and overrides"
        ));
    }
    let changed = per_attributes(new).find(|name| {
        let [was, is] = [was, is].map(|key| {
            let attribute = key.attributes.iter().find(|(it, _)| it.eq_ignore_ascii_case(name));
            attribute.map(|(_, value)| value)
        });
        was != is
    });
    match changed {
        Some(name) => change.losing(format_args!("its calls count for another {name}")),
        None => change,
    }
}

/// Adds what it does to a holder's limits if the change puts it in another tier.
pub fn of_move(mut change: PolicyChange, versions @ [old, new]: [Holder<'_>; 2]) -> PolicyChange {
    if old.tier_name() == new.tier_name() {
        return change;
    }
    let layers = [Some(&old.domain.limits), old.tier.map(|tier| &old.domain.tiers[tier])];
    let layers = layers.into_iter().flatten().chain(old.tenant.map(|tenant| &tenant.limits));
    let limits = layers.flat_map(|layer| layer.rules()).map(|rule| &*rule.name).sorted().dedup();
    let afresh = limits.clone().filter(|limit| starts_afresh(versions, limit)).join(" and of ");
    if !afresh.is_empty() {
        change = change.losing(format_args!("the count of {afresh} starts afresh"));
    }
    let dropped = limits.filter(|limit| drops_overrides(versions, limit));
    let dropped = dropped.filter_map(|limit| old.rule(limit)).map(describe_dropped).join(" and ");
    if dropped.is_empty() { change } else { change.dropping(dropped) }
}
