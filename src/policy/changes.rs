//! Which limits differ between two policies.

use std::borrow::Cow;

use foldhash::HashMap;
use itertools::Itertools;

use super::{Domain, Origin, Policy, Rule, lowercase};

#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub sentence: String,
    /// Clients' usage is forgotten, which whoever made the edit may not have meant.
    pub loses_usage: bool,
}

impl Change {
    fn plain(sentence: String) -> Self {
        Self { sentence, loses_usage: false }
    }

    fn lossy(sentence: String) -> Self {
        Self { sentence, loses_usage: true }
    }
}

/// A rule's domain, where in it the rule is written, and the name that it keeps through a rename.
type Place<'a> = (Cow<'a, str>, Origin<'a>, &'a str);
/// Each rule with the name of its domain.
type Rules<'a> = HashMap<Place<'a>, (&'a str, &'a Rule)>;

/// One for each domain or limit that came, changed or went, in a steady order.
pub fn changes(old: &Policy, new: &Policy) -> Vec<Change> {
    let pairs = new.domains().iter().filter_map(|it| Some((old.domain(&it.name)?, it)));
    let mut changes = pairs.flat_map(|(old, new)| changed_domain(old, new)).collect_vec();
    changes.extend(changed_limits(&rules(old), &rules(new)));
    changes
}

fn changed_domain(old: &Domain, new: &Domain) -> impl Iterator<Item = Change> {
    let (was, name) = (&old.name, &new.name);
    let respelt = (was != name).then(|| {
        Change::lossy(format!(
            "domain {was} is now written {name}, so every count in it starts afresh; to get the \
             usage back, write {was} again, which callers may spell either way"
        ))
    });
    let [was, is] = [old, new].map(|domain| format!("{}, on {}", domain.shadow, domain.calendar));
    let settings = (was != is).then(|| format!("domain {name} changed from {was} to {is}"));
    respelt.into_iter().chain(settings.map(Change::plain))
}

fn changed_limits(old: &Rules<'_>, new: &Rules<'_>) -> Vec<Change> {
    let added = new.keys().filter(|place| !old.contains_key(*place)).sorted().collect_vec();
    let mut added_by_layer = HashMap::<_, Vec<&Rule>>::default();
    for &place @ (domain, origin, _) in &added {
        added_by_layer.entry((domain, origin)).or_default().push(new[place].1);
    }
    let change_at = |place @ (layer_domain, origin, _): &Place<'_>| {
        let (domain, rule) = new.get(place).or_else(|| old.get(place))?;
        let change = match (old.get(place), new.get(place)) {
            (Some((_, old)), Some((_, new))) => difference(old, new)?,
            (Some(_), None) if *origin == Origin::Descriptors => removal(rule, &[]),
            (Some(_), None) => {
                removal(rule, added_by_layer.get(&(layer_domain, origin)).map_or(&[], |it| it))
            }
            (None, _) => Change::plain(format!("added: {rule}")),
        };
        let sentence = format!("limit {} ({domain}, {origin}) {}", rule.name, change.sentence);
        Some(Change { sentence, ..change })
    };
    old.keys().chain(added.iter().copied()).sorted().filter_map(change_at).collect()
}

fn rules(policy: &Policy) -> Rules<'_> {
    let mut rules = Rules::default();
    for domain in policy.domains() {
        for (origin, rule) in domain.rules() {
            let (domain_name, name) = match origin {
                Origin::Descriptors => (Cow::from(&*domain.name), &rule.name),
                _ => (lowercase(&domain.name), &rule.stored_name),
            };
            rules.insert((domain_name, origin, name), (&domain.name, rule));
        }
    }
    rules
}

/// A limit that goes while one like it comes in the same place has probably been renamed.
fn removal(rule: &Rule, added_beside: &[&Rule]) -> Change {
    let counts = |it: &Rule| (it.limit.kind.code(), it.limit.rate.period, it.options.meter.clone());
    match added_beside.iter().find(|added| counts(added) == counts(rule)) {
        None => Change::plain(format!("removed; it was {rule}")),
        Some(added) => {
            let former = [&*rule.stored_name, &lowercase(&rule.name)].iter().dedup().join(", ");
            Change::lossy(format!(
                "removed; it was {rule}; if {} is its new name, give that `formerly: [{former}]` \
                 to keep its usage and overrides",
                added.name
            ))
        }
    }
}

fn difference(old: &Rule, new: &Rule) -> Option<Change> {
    // Compared as sentences, because the numbers of names shift when others come and go.
    let (was, is) = (old.to_string(), new.to_string());
    let is_afresh = old.counter != new.counter || old.options.per != new.options.per;
    let parts = [
        (old.name != new.name).then(|| format!("renamed from {}", old.name)),
        (was != is).then(|| format!("changed from {was} to {is}")),
        (was == is && old.options.message != new.options.message)
            .then(|| "changed its message".to_owned()),
        is_afresh.then(|| "its count starts afresh".to_owned()),
    ];
    let sentence = parts.iter().flatten().join("; ");
    (!sentence.is_empty()).then_some(Change { sentence, loses_usage: is_afresh })
}
