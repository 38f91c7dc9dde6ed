//! Says in sentences what differs between two versions of a policy, for the log and the audit log.

use std::{
    borrow::Cow,
    fmt::{self, Display},
    sync::Arc,
};

use foldhash::HashMap;
use itertools::Itertools;

use super::{Domain, Origin, Rule, lowercase};

/// One difference between two versions of a policy.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PolicyChange {
    pub domain: String,
    /// This names the limit or the domain, and `what` ends the sentence.
    pub subject: String,
    pub what: String,
    /// Clients' usage is forgotten, which whoever made the edit may not have meant.
    pub loses_usage: bool,
}

impl PolicyChange {
    /// Describes what became of one limit, which is written at `origin` in the domain. It is None
    /// if nothing did. `added_beside` has the limits that are new at the same origin.
    pub fn of_limit(
        domain: &str,
        origin: impl Display,
        old: Option<&Rule>,
        new: Option<&Rule>,
        added_beside: &[&Rule],
    ) -> Option<Self> {
        let rule = new.or(old)?;
        let change = match (old, new) {
            (Some(old), Some(new)) => difference(old, new)?,
            (Some(_), None) => removal(rule, added_beside),
            (None, _) => Self::plain(format!("added: {rule}")),
        };
        let subject = format!("limit {} ({domain}, {origin})", rule.name);
        Some(Self { domain: domain.into(), subject, ..change })
    }

    fn plain(what: String) -> Self {
        Self { what, ..Self::default() }
    }

    fn lossy(what: String) -> Self {
        Self { loses_usage: true, ..Self::plain(what) }
    }
}

impl Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.what)
    }
}

/// A rule's domain, where in it the rule is written, and the name that it keeps through a rename.
type RuleId<'a> = (Cow<'a, str>, Origin<'a>, &'a str);
/// Each rule with the name of its domain.
type RulesById<'a> = HashMap<RuleId<'a>, (&'a str, &'a Rule)>;

/// Lists each domain or limit that came, changed or went, in a steady order.
pub fn changes<'a>(
    old: impl Iterator<Item = &'a Domain>,
    new: impl Iterator<Item = &'a Domain>,
) -> Vec<PolicyChange> {
    let old: HashMap<_, _> = old.map(|domain| (lowercase(&domain.name), domain)).collect();
    let new = new.collect_vec();
    let pairs = new.iter().filter_map(|domain| Some((old.get(&lowercase(&domain.name))?, domain)));
    let mut changes = pairs.flat_map(|(old, new)| changed_domain(old, new)).collect_vec();
    changes.extend(changed_limits(&rules(old.into_values()), &rules(new)));
    changes
}

fn changed_domain(old: &Domain, new: &Domain) -> impl Iterator<Item = PolicyChange> {
    let (was, name) = (&old.name, &new.name);
    let respelt = (was != name).then(|| {
        PolicyChange::lossy(format!(
            "is now written {name}, so every count in it starts afresh; to get the \
             usage back, write {was} again, which callers may spell either way"
        ))
    });
    let [was, is] = [old, new].map(|domain| {
        let headers = domain.forward_auth.describe().map(|headers| format!(", with {headers}"));
        format!("{}, on {}{}", domain.shadow, domain.calendar, headers.unwrap_or_default())
    });
    let settings = (was != is).then(|| PolicyChange::plain(format!("changed from {was} to {is}")));
    let about =
        |subject: String, change| PolicyChange { domain: name.to_string(), subject, ..change };
    let respelt = respelt.map(|change| about(format!("domain {}", old.name), change));
    let settings = settings.map(|change| about(format!("domain {name}"), change));
    let history = (old.history != new.history).then(|| {
        let [was, is] =
            [old, new].map(|it| it.history.as_ref().map_or("off".into(), ToString::to_string));
        let days = old.history.as_ref().zip(new.history.as_ref());
        let loses_usage = days.is_some_and(|(old, new)| new.days < old.days);
        let effect = if loses_usage { ", so its older days are deleted" } else { "" };
        let change = PolicyChange::plain(format!("changed from {was} to {is}{effect}"));
        about(format!("the history of domain {name}"), PolicyChange { loses_usage, ..change })
    });
    let [was, is] = [old, new].map(|domain| {
        let meters = domain.meters.iter();
        meters.flat_map(|it| it.sentences().map(|price| (&it.name, price))).collect_vec()
    });
    let only_in = |prices: &[(&Arc<str>, String)], others: &[_], fate: &str| {
        let only = prices.iter().filter(|price| !others.contains(*price));
        let changes = only.map(|(meter, price)| {
            let change = PolicyChange::plain(format!("{fate}: {price}"));
            about(format!("price in {meter} ({name})"), change)
        });
        changes.collect_vec()
    };
    let (removed, added) = (only_in(&was, &is, "removed"), only_in(&is, &was, "added"));
    respelt.into_iter().chain(settings).chain(removed).chain(added).chain(history)
}

fn changed_limits(old: &RulesById<'_>, new: &RulesById<'_>) -> Vec<PolicyChange> {
    let added = new.keys().filter(|id| !old.contains_key(*id)).sorted().collect_vec();
    let mut added_by_layer = HashMap::<_, Vec<&Rule>>::default();
    for &id @ (domain, origin, _) in &added {
        added_by_layer.entry((domain, origin)).or_default().push(new[id].1);
    }
    let change_at = |id @ (layer_domain, origin, _): &RuleId<'_>| {
        let (domain, _) = new.get(id).or_else(|| old.get(id))?;
        let [old, new] = [old, new].map(|rules| rules.get(id).map(|&(_, rule)| rule));
        let added_beside = added_by_layer.get(&(layer_domain, origin));
        PolicyChange::of_limit(domain, origin, old, new, added_beside.map_or(&[], Vec::as_slice))
    };
    old.keys().chain(added.iter().copied()).sorted().filter_map(change_at).collect()
}

fn rules<'a>(domains: impl IntoIterator<Item = &'a Domain>) -> RulesById<'a> {
    let mut rules = RulesById::default();
    for domain in domains {
        for (origin, rule) in domain.rules() {
            rules
                .insert((lowercase(&domain.name), origin, &rule.stored_name), (&domain.name, rule));
        }
    }
    rules
}

/// Describes a limit that went. If one like it came in the same place, it has probably been
/// renamed.
fn removal(rule: &Rule, added_beside: &[&Rule]) -> PolicyChange {
    let counts =
        |rule: &Rule| (rule.limit.kind.code(), rule.limit.rate.period, rule.options.meter.clone());
    match added_beside.iter().find(|added| counts(added) == counts(rule)) {
        None => PolicyChange::plain(format!("removed; it was {rule}")),
        Some(added) => {
            let former = [&*rule.stored_name, &lowercase(&rule.name)].iter().dedup().join(", ");
            PolicyChange::lossy(format!(
                "removed; it was {rule}; if {} is its new name, give that `formerly: [{former}]` \
                 to keep its usage and overrides",
                added.name
            ))
        }
    }
}

fn difference(old: &Rule, new: &Rule) -> Option<PolicyChange> {
    // The rules are compared as sentences, because the numbers of names shift when others come and
    // go.
    let (was, is) = (old.to_string(), new.to_string());
    let is_afresh = old.counter != new.counter || old.options.per != new.options.per;
    let parts = [
        (old.name != new.name).then(|| format!("renamed from {}", old.name)),
        (was != is).then(|| format!("changed from {was} to {is}")),
        (was == is && old.options.message != new.options.message)
            .then(|| "changed its message".to_owned()),
        is_afresh.then(|| "its count starts afresh".to_owned()),
        (is_afresh && old.limit.is_balance())
            .then(|| "its credits are set aside until this edit is undone".to_owned()),
    ];
    let what = parts.iter().flatten().join("; ");
    (!what.is_empty()).then(|| PolicyChange { loses_usage: is_afresh, ..PolicyChange::plain(what) })
}
