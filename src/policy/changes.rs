//! Which limits differ between two policies.

use foldhash::HashMap;
use itertools::Itertools;

use super::{Domain, Origin, Policy, Rule};

/// One sentence for each limit that came, changed or went, in a steady order.
pub fn changes(old: &Policy, new: &Policy) -> Vec<String> {
    let mut changes: Vec<String> = new
        .domains()
        .iter()
        .filter_map(|domain| {
            let settings = |domain: &Domain| format!("{}, on {}", domain.shadow, domain.calendar);
            let (was, is) = (settings(old.domain(&domain.name)?), settings(domain));
            (was != is).then(|| format!("domain {} changed from {was} to {is}", domain.name))
        })
        .collect();
    changes.extend(changed_limits(old, new));
    changes
}

fn changed_limits(old: &Policy, new: &Policy) -> Vec<String> {
    let (old, new) = (rules(old), rules(new));
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    names
        .filter_map(|name| {
            let change = match (old.get(name), new.get(name)) {
                (Some(old), Some(new)) => difference(old, new)?,
                (Some(old), None) => format!("removed; it was {old}"),
                (None, new) => format!("added: {}", new?),
            };
            Some((name, change))
        })
        .sorted()
        .map(|((domain, origin, limit), change)| {
            format!("limit {limit} ({domain}, {origin}) {change}")
        })
        .collect()
}

fn rules(policy: &Policy) -> HashMap<(&str, Origin<'_>, &str), &Rule> {
    let mut rules = HashMap::default();
    for domain in policy.domains() {
        rules.extend(
            domain.rules().map(|(origin, rule)| ((&*domain.name, origin, &*rule.name), rule)),
        );
    }
    rules
}

fn difference(old: &Rule, new: &Rule) -> Option<String> {
    // Compared as sentences, because the numbers of names shift when others come and go.
    let (was, is) = (old.to_string(), new.to_string());
    if was == is {
        return (old.options.message != new.options.message)
            .then(|| "changed its message".to_owned());
    }
    let same_counter = old.counter == new.counter && old.options.per == new.options.per;
    let usage = if same_counter { "" } else { "; its count starts afresh" };
    Some(format!("changed from {was} to {is}{usage}"))
}
