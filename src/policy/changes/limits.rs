//! Describes the limits that came, changed or went.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use itertools::Itertools;

use super::{
    PolicyChange,
    effects::{self, Holder},
};
use crate::policy::{Domain, Factor, Options, Origin, Rule, ValueSize, ValueSizes, lowercase};

const AFRESH: &str = "its count starts afresh";

/// The old and the new version of a rule.
type Versions<'a> = [Option<&'a Rule>; 2];

impl PolicyChange {
    /// Describes what became of one limit, which is written at `origin` in the domain. It is None
    /// if nothing did.
    pub fn of_limit(domain: &str, origin: impl Display, [old, new]: Versions<'_>) -> Option<Self> {
        let rule = new.or(old)?;
        let what = match (old, new) {
            (Some(old), Some(new)) => difference(old, new)?,
            (Some(_), None) => format!("removed; it was {rule}"),
            (None, _) => format!("added: {rule}"),
        };
        let change = Self::new(domain, format!("limit {} ({domain}, {origin})", rule.name), what);
        Some(match old.zip(new).filter(|(old, new)| effects::count_apart(old, new)) {
            Some((old, _)) if old.limit.is_balance() => {
                change.losing("its credits are set aside until this edit is undone")
            }
            Some(_) => change.losing(AFRESH),
            None => change,
        })
    }
}

pub fn changes(old: &Domain, new: &Domain) -> Vec<PolicyChange> {
    // A rule is known by where it is written, and by the name that it keeps through a rename.
    let mut layers = BTreeMap::<Origin<'_>, BTreeMap<&str, Versions<'_>>>::new();
    for (version, domain) in [old, new].into_iter().enumerate() {
        for (origin, rule) in domain.rules() {
            let layer = layers.entry(origin).or_default();
            layer.entry(&rule.stored_name).or_default()[version] = Some(rule);
        }
    }
    let mut changes = Vec::new();
    for (origin, layer) in layers {
        let added = layer.values().filter_map(|[old, new]| new.filter(|_| old.is_none()));
        let added = added.collect_vec();
        for (stored_name, &rules) in &layer {
            if only_switches_off(new, origin, rules) {
                continue;
            }
            let Some(mut change) = PolicyChange::of_limit(&new.name, origin, rules) else {
                continue;
            };
            let holders = Holder::all_at(origin, [old, new]);
            let is_afresh = holders.iter().any(|&it| effects::starts_afresh(it, stored_name));
            if is_afresh && !change.loses_usage {
                change = change.losing(AFRESH);
            }
            if let [Some(rule), _] = rules
                && holders.iter().any(|&it| effects::drops_overrides(it, stored_name))
            {
                change = change.dropping(effects::describe_dropped(rule));
            } else if let [Some(was), Some(is)] = rules
                && !was.shared
                && let Some(name) = was.options.per.iter().find(|it| !is.options.per.contains(it))
            {
                change = change.dropping(format_args!("any override of {} for a {name}", was.name));
            }
            if let [Some(removed), None] = rules
                && new.limit_names.find(&removed.name).is_none()
                && let Some(advice) = advice_on_rename(removed, &added)
            {
                change = change.losing(advice);
            }
            changes.push(change);
        }
    }
    changes
}

/// Says whether both versions are a plain `unlimited`. Such a rule copies the one beneath it, whose
/// change is told there. Only a tenant whose tier has the limit switched off can write more.
fn only_switches_off(new: &Domain, origin: Origin<'_>, rules: Versions<'_>) -> bool {
    let [Some(was), Some(is)] = rules else { return false };
    let tier = match origin {
        Origin::Tenant(name) => new.tenants[name].tier,
        _ => None,
    };
    let is_off_beneath = || new.rule_for(None, tier, &is.name).is_some_and(|(_, it)| it.unlimited);
    was.unlimited && is.unlimited && !is_off_beneath()
}

/// If a limit like the removed one came in the same place, that has probably been renamed.
fn advice_on_rename(removed: &Rule, added_beside: &[&Rule]) -> Option<String> {
    let counts =
        |rule: &Rule| (rule.limit.kind.code(), rule.limit.rate.period, rule.options.meter.clone());
    let added = added_beside.iter().find(|added| counts(added) == counts(removed))?;
    let former = [&*removed.stored_name, &lowercase(&removed.name)].iter().dedup().join(", ");
    Some(format!(
        "if {} is its new name, give that `formerly: [{former}]` to keep its usage and overrides",
        added.name
    ))
}

/// Words how two rules differ. Whether they do is left to `==`, which sees every field.
fn difference(old: &Rule, new: &Rule) -> Option<String> {
    if old == new {
        return None;
    }
    let renamed = (old.name != new.name).then(|| format!("renamed from {}", old.name));
    let (old, new) = (comparable(old), comparable(new));
    let (was, is) = (old.to_string(), new.to_string());
    let message = |rule: &Rule| match &rule.options.message {
        Some(message) => format!("{message:?}"),
        None => "none".to_owned(),
    };
    let (said, says) = (message(&old), message(&new));
    let options = Options { message: new.options.message.clone(), ..old.options.clone() };
    let changed = (Rule { options, ..old } != new).then(|| match was == is {
        true => format!("changed in a value that is not shown; it is {is}"),
        false => format!("changed from {was} to {is}"),
    });
    let reworded = (said != says).then(|| format!("changed its message from {said} to {says}"));
    let sentence = [renamed, changed, reworded].into_iter().flatten().join("; ");
    (!sentence.is_empty()).then_some(sentence)
}

/// Gives a copy without the rule's name, and without the numbers of names, which shift when other
/// names come and go.
fn comparable(rule: &Rule) -> Rule {
    let by_name = |factors: &[Factor]| {
        let factors = factors.iter().map(|factor| Factor { number: 0, ..factor.clone() });
        factors.sorted_by(|one, other| one.name.cmp(&other.name)).collect()
    };
    // The rule of a value repeats the limit's options, and only its size is its own.
    let sizes_alone = |sizes: &Option<Arc<ValueSizes>>| {
        ValueSizes::new(sizes.iter().flat_map(|it| it.sizes()).map(|ValueSize { rule, .. }| {
            let Options { meter, notation, .. } = rule.options.clone();
            let options = Options { meter, notation, ..Options::default() };
            ValueSize { rule: comparable(&Rule { options, ..rule.clone() }), ceiling: None }
        }))
    };
    let Options { endpoints, costs, weights, value_sizes, .. } = &rule.options;
    let options = Options {
        endpoints: endpoints.iter().map(|(_, name)| (0, Arc::clone(name))).sorted().collect(),
        costs: by_name(costs),
        weights: by_name(weights),
        value_sizes: sizes_alone(value_sizes),
        ..rule.options.clone()
    };
    let by_value = sizes_alone(&rule.by_value);
    Rule { name: Arc::default(), number: 0, options, by_value, ..rule.clone() }
}
